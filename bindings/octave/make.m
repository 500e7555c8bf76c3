function make(varargin)
%MAKE Builds spool's MEX functions from inside MATLAB or Octave.
%   make builds matrixExpansion, matrixExpansionTranspose, zeroPadding and
%   maxPooling in the folder of this file. It needs a C++20 compiler, and spool
%   built as a shared library, which ./run does.
%
%   make('name', value, ...) takes these options:
%     'spool'   spool's build folder, or the prefix that it is installed under;
%               by default build/ in this repository
%     'source'  a C++ file of your own that includes spool_mex.h, to build instead
%     'output'  the folder for the results; by default that of the source
%
%   A function that has been called stays loaded, so restart to use a new build.
%   This file has run in Octave on Linux only: MATLAB itself is untested.

  here = fileparts(mfilename('fullpath'));
  repository = fileparts(fileparts(here));
  parser = inputParser;
  parser.FunctionName = 'make';
  parser.addParameter('spool', fullfile(repository, 'build'), @ischar);
  parser.addParameter('source', '', @ischar);
  parser.addParameter('output', '', @ischar);
  parser.parse(varargin{:});
  options = parser.Results;

  if isempty(options.source)
    names = {'matrixExpansion', 'matrixExpansionTranspose', 'maxPooling', 'zeroPadding'};
    sources = fullfile(here, strcat(names, '.cpp'));
  elseif isfile(options.source)
    sources = {options.source};
  else
    error('spool:make', 'make: there is no file %s', options.source);
  end
  output = options.output;
  if isempty(output), output = folderOf(sources{1}); end
  if ~isfolder(output), mkdir(output); end

  library = findLibrary(options.spool);
  includes = strcat('-I', {here, fullfile(options.spool, 'include'), fullfile(repository, 'include')});
  if exist('OCTAVE_VERSION', 'builtin')
    buildInOctave(sources, output, includes, library, fullfile(here, 'uncopied_array.cpp'));
  else
    buildInMatlab(sources, output, includes, library);
  end

  % help reads the .m file next to a MEX file.
  for k = 1:numel(sources)
    [folder, name] = fileparts(sources{k});
    helpFile = fullfile(folder, [name '.m']);
    if isfile(helpFile) && ~isfile(fullfile(output, [name '.m'])), copyfile(helpFile, output); end
  end
  rehash;
end

function folder = folderOf(file)
  listing = dir(file);
  folder = listing.folder;
end

function folder = findLibrary(spool)
  for place = {'', 'lib', 'lib64'}
    file = fullfile(spool, place{1}, 'libspool.so');
    if isfile(file)
      folder = folderOf(file);
      return
    end
  end
  error('spool:make', ['make: there is no libspool.so in %s; build it with ./run, ' ...
                       'or name its folder with make(''spool'', FOLDER)'], spool);
end

function buildInOctave(sources, output, includes, library, support)
  object = [tempname() '.o'];
  cleanup = onCleanup(@() delete(object));
  headers = strtrim(mkoctfile('--print', 'OCTINCLUDEDIR'));
  flags = [{'-std=c++20', '-O2', '-fPIC', '-DSPOOL_MEX_UNCOPIED'}, includes, ...
           {'-isystem', headers, '-isystem', fileparts(headers)}];
  compile(flags{:}, '-c', support, '-o', object);
  for k = 1:numel(sources)
    [~, name] = fileparts(sources{k});
    compile('-shared', flags{:}, sources{k}, object, ['-L' library], '-lspool', ...
            ['-Wl,-rpath,' library], '-Wl,-z,nodelete', '-o', fullfile(output, [name '.mex']));
  end
end

% Runs mkoctfile's compiler, since mkoctfile itself splits a path at its spaces.
function compile(varargin)
  words = strrep(varargin, '''', '''\''''');
  command = [strtrim(mkoctfile('--print', 'CXX')), sprintf(' ''%s''', words{:})];
  if system(command) ~= 0, error('spool:make', 'make: this command failed: %s', command); end
end

function buildInMatlab(sources, output, includes, library)
  for k = 1:numel(sources)
    mex('CXXFLAGS=$CXXFLAGS -std=c++20', ['LDFLAGS=$LDFLAGS -Wl,-z,nodelete -Wl,-rpath,"' library '"'], ...
        includes{:}, sources{k}, ['-L' library], '-lspool', '-outdir', output);
  end
end
