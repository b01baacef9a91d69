criterion = dependency('criterion', include_type: 'system')

# Tests include a private header by its path from the top of the tree.
test_headers = include_directories('..')

# Each directory adds a Criterion program: unit_tests += {'name': {'sources': files(...)}}.
unit_tests = {}
foreach directory : [
  'base',
  'input',
  'config',
  'scsi',
  'iscsi',
  'iwarp',
  'iser',
  'lab',
  'tcp',
  'pool',
  'simulation',
  'volume',
  'nbd',
  'fuse',
  'target',
  'daemon',
  'cli',
  'plugin',
  'faults',
  'fuzz',
]
  subdir(directory)
endforeach

foreach name, parts : unit_tests
  program = executable(
    'test-' + name,
    parts.get('sources'),
    include_directories: test_headers,
    link_args: parts.get('link_args', []),
    dependencies: [core, criterion] + parts.get('dependencies', []),
  )
  test(name, program, timeout: 300)
endforeach
