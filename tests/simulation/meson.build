world_sources = files('description.c', 'network.c', 'target.c', 'world.c')

executable('simulation', world_sources, 'main.c', 'model.c', dependencies: core)

# The benchmark of our own code runs in the same world, with its delays turned off.
executable(
  'bench-core',
  world_sources,
  meson.project_source_root() / 'bench/core.c',
  include_directories: test_headers,
  link_args: ['-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc'],
  dependencies: core,
)
