# The fakes define what base/worker.c, file.c and random.c do, and the engine's dialer.c,
# lookup.c, memory.c and residency.c, so the linker leaves those in the archive.
world_library = static_library(
  'world',
  fake_provider,
  'commands.c',
  'description.c',
  'disk.c',
  'eviction.c',
  'fake_engine.c',
  'fake_files.c',
  'fake_worker.c',
  'network.c',
  'observer.c',
  'process.c',
  'reservations.c',
  'target.c',
  'wire.c',
  'world.c',
  include_directories: [headers, test_headers],
  dependencies: libraries,
)
world = declare_dependency(link_whole: world_library, include_directories: test_headers)

executable(
  'simulation',
  'faults.c',
  'load.c',
  'main.c',
  'neighbours.c',
  'snapshots.c',
  'storm.c',
  'user.c',
  'writers.c',
  dependencies: [world, core],
)

# The benchmark of our own code runs in the same world, with its delays turned off.
executable(
  'bench-core',
  meson.project_source_root() / 'bench/core.c',
  link_args: ['-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc'],
  dependencies: [world, core],
)
