unit_tests += {'iscsi': {'sources': files('keys.c', 'login.c', 'session.c')}}
