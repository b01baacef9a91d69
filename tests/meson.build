# Tests include a private header by its path from the top of the tree.
test_headers = include_directories('..')

subdir('support')
subdir('simulation')
subdir('unit')
subdir('fuzz')
subdir('lab')
