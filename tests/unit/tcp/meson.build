unit_tests += {'tcp': {'sources': files('stream.c')}}
