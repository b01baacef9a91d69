unit_tests += {'iser': {'sources': files('header.c', 'initiator.c', 'script.c')}}
