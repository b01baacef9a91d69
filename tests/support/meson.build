fake_provider = files('fake_provider.c')
unit_frame = files('unit_frame.c')

subdir('faults')
subdir('target')
