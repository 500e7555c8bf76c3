// Chapter 15. Signals: spectra, windows and spectrograms
//
// A Fourier transform rewrites a signal as a sum of tones. This chapter finds three of them under
// noise, filters the noise out, and draws how a tune's tones change over time.

#include <numbers>

#include "support/book.h"
#include "support/heat_map.h"

namespace {

constexpr double pi = std::numbers::pi;
/// Samples in a second.
constexpr int rate = 8000;

sp::Tensor times(double seconds) { return sp::arange(seconds * rate) / rate; }

sp::Tensor tone(double hertz, const sp::Tensor& t) { return sp::sin(2 * pi * hertz * t); }

void spectrum() {
  section("From samples to a spectrum");
  say("These eight samples are a constant of 3 plus two cycles of a cosine.");
  RUN(const sp::Tensor x = sp::tensor({4.0, 3.0, 2.0, 3.0, 4.0, 3.0, 2.0, 3.0}));
  say("Bin k of the spectrum is a complex number. Its magnitude says how strong the tone with k "
      "cycles is, and its angle is that tone's phase. For a real signal the upper bins mirror the "
      "lower ones, so rfft leaves them out. irfft is its inverse.");
  SHOW(sp::abs(sp::fft::fft(x))).is({24, 0, 4, 0, 0, 0, 4, 0});
  SHOW(sp::abs(sp::fft::rfft(x))).is({24, 0, 4, 0, 0});
  SHOW(sp::fft::irfft(sp::fft::rfft(x))).is(x);
}

void finding_tones() {
  section("Finding the tones");
  say("Here is one second of a chord, under noise that is louder than any of its notes.");
  RUN(const sp::Tensor t = times(1));
  RUN(const sp::Tensor chord = tone(440, t) + 0.7 * tone(554, t) + 0.4 * tone(659, t));
  RUN(const sp::Tensor heard = chord + sp::randn_like(chord));

  say("Noise spreads over all the bins, and each tone gathers in one. rfftfreq gives the bins' "
      "frequencies from the time between samples.");
  RUN(const sp::Tensor bins = sp::fft::rfft(heard));
  RUN(const sp::Tensor amplitudes = sp::abs(bins) * 2 / heard.numel());
  RUN(const sp::Tensor hertz = sp::fft::rfftfreq(heard.numel(), 1.0 / rate));
  RUN(const sp::Tensor loudest = amplitudes.topk(3).indices);
  SHOW(hertz[loudest]).is({440, 554, 659});
  SHOW(amplitudes[loudest]).is({1, 0.7, 0.4}, 0.05);

  say("To filter, change the spectrum and go back. Dropping the quiet bins removes nearly all of "
      "the noise:");
  RUN(const sp::Tensor filtered = sp::fft::irfft(bins * (amplitudes > 0.2)));
  SHOW((heard - chord).std()).is(1, 0.05);
  SHOW((filtered - chord).std()).is(0, 0.05);
}

void windows() {
  section("Windows");
  say("A transform treats its signal as one period of a repeating one. A tone without a whole "
      "number of cycles then jumps where the ends meet, and leaks into distant bins. This one "
      "falls between bins 100 and 101. Here is its level in bin 150, in decibels relative to the "
      "peak:");
  RUN(const sp::Tensor x = tone(1005, times(0.1)));
  RUN(const sp::Tensor plain = sp::abs(sp::fft::rfft(x)));
  SHOW(20 * sp::log10(plain[150] / plain.max())).is(-42, 1);

  say("A window fades the signal in and out, so that there is no jump.");
  RUN(const sp::Tensor faded = sp::abs(sp::fft::rfft(x * sp::hann_window(800))));
  CHECK(SHOW(20 * sp::log10(faded[150] / faded.max())).numbers.item<double>() < -100);
}

void spectrogram() {
  section("A spectrogram");
  say("One spectrum says which tones there are, but not when. Here are four notes in turn, each "
      "with an overtone, and a whistle that rises from 1,500 to 3,500 Hz.");
  RUN(const double seconds = book::quick() ? 1 : 4);
  RUN(const sp::Tensor t = times(seconds));
  RUN(const sp::Tensor pitch =
          sp::repeat_interleave(sp::tensor({375.0, 500.0, 625.0, 750.0}), t.numel() / 4));
  RUN(const sp::Tensor notes = tone(1, pitch * t) + 0.3 * tone(2, pitch * t));
  RUN(const sp::Tensor whistle = 0.3 * tone(1500, t + t * t / (1.5 * seconds)));
  RUN(const sp::Tensor tune = notes + whistle + 0.02 * sp::randn_like(t));

  say("stft cuts the signal into overlapping frames, and transforms each under a window. Longer "
      "frames give finer frequencies and coarser times.");
  RUN(const sp::Tensor window = sp::hann_window(256));
  RUN(const sp::Tensor frames = sp::stft(tune, 256, {.hop_length = 125, .window = window}));
  SHOW(frames.shape()).is(book::quick() ? "[129, 65]" : "[129, 257]");

  say("The loudest bin in the middle of each note gives the tune back, and istft the samples.");
  RUN(const sp::Tensor melody = sp::fft::rfftfreq(256, 1.0 / rate)[sp::abs(frames).argmax(0)]);
  RUN(const int64_t note = frames.size(1) / 4);
  SHOW(melody[sp::Slice(note / 2, {}, note)]).is({375, 500, 625, 750});
  RUN(const sp::Tensor again = sp::istft(frames, 256, {.hop_length = 125, .window = window}));
  SHOW((again - tune).abs().max()).is(0);

  RUN(const sp::Tensor decibels = 20 * sp::log10(sp::abs(frames) / sp::abs(frames).max()));
  book::save_heat_map("spectrogram.svg", "Four notes and a whistle", decibels,
                      {"seconds", 0, seconds}, {"hertz", 0, rate / 2.0}, {"dB", -60, 0});
}

void chapter() {
  spectrum();
  finding_tones();
  windows();
  spectrogram();

  section("Exercises");
  exercise("Remove only the 554 Hz note from the chord, by setting its bin to zero.");
  exercise("Find the loudest bin of a tone of 5,000 Hz. Why is it at 3,000 Hz?");
  exercise(
      "Draw the spectrogram with frames of 128 samples, and of 1,024. Which shows better when a "
      "note starts, and which its pitch?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
