function runTests()
%RUNTESTS Runs the .tst files of this folder, and raises an error if a test fails.

  failed = {};
  for file = glob(fullfile(fileparts(mfilename('fullpath')), '*.tst'))'
    rand('state', 0);
    randn('state', 0);
    [passed, total] = test(file{1}, 'quiet', stdout);
    [~, name] = fileparts(file{1});
    printf('%-12s %d of %d passed\n', name, passed, total);
    if total == 0 || passed < total, failed{end + 1} = name; end
  end
  if ~isempty(failed), error('runTests: failures in %s', strjoin(failed, ', ')); end
end
