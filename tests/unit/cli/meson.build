unit_tests += {'transfer': {'sources': files('transfer.c', 'transfer_reports.c')}}
