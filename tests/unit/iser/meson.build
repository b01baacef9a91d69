unit_tests += {'iser': {'sources': fake_provider + files('header.c', 'initiator.c', 'script.c')}}
