criterion = dependency('criterion', include_type: 'system')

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
  'tcp',
  'pool',
  'queue',
  'nbd',
  'fuse',
  'target',
  'daemon',
  'cli',
  'filesystem',
]
  if built.get(directory, true)
    subdir(directory)
  endif
endforeach

foreach name, parts : unit_tests
  program = executable(
    'test-' + name,
    parts.get('sources') + unit_frame,
    include_directories: test_headers,
    link_args: parts.get('link_args', []),
    dependencies: [core, criterion] + parts.get('dependencies', []),
  )
  test(name, program, timeout: 900)
endforeach
