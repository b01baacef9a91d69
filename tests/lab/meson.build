# tests/lab/run builds its own copies. These are for the compiler's warnings and the linter.
executable('steady-writer', 'steady_writer.c', dependencies: dependency('threads'))
shared_module('adapter-shim', files('adapters/driver.c', 'adapters/profiles.c', 'adapters/queues.c'))
