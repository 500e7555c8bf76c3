function [status, output] = inNewOctave(folder, code, threads)
%INNEWOCTAVE Runs code in another Octave process, with folder on its path.

  quoted = @(text) ['''' strrep(text, '''', '''\''''') ''''];
  [status, output] = system(sprintf( ...
    'OMP_NUM_THREADS=%d %s --norc --quiet --no-history --path %s --eval %s', threads, ...
    quoted(fullfile(OCTAVE_EXEC_HOME, 'bin', 'octave-cli')), quoted(folder), quoted(code)));
end
