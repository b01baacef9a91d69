# Where a client looks for the daemon when there is none beside it.
add_project_arguments(
  '-DISER_ATTACH_SBINDIR="@0@"'.format(get_option('prefix') / get_option('sbindir')),
  language: 'c',
)
sources += files('channel.c', 'client.c', 'launch.c', 'record_store.c')
