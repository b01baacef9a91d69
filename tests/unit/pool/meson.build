unit_tests += {
  'connection': {
    'sources': fake_provider + files(
      'connection.c',
      'discovery.c',
      'imitated_target.c',
      'profiles.c',
      'scripted_target.c',
    ),
  },
}
