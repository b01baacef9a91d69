# tests/lab/run builds its own copy. This one is for the compiler's warnings and the linter.
executable('steady-writer', 'steady_writer.c', dependencies: dependency('threads'))
