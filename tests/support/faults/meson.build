# tests/host/misbehaving-target.sh runs this.
executable(
  'misbehaving-target',
  target_sources + files('../../../src/target/main.c', 'misbehaving_target.c'),
  link_args: '-Wl,--wrap=iwarp_provider_new',
  dependencies: core,
)

# tests/host/fault-sweep.sh and its namesake in the lab run this. See injector.c for the names.
wrapped = []
foreach name : [
  'aligned_alloc',
  'calloc',
  'epoll_create1',
  'eventfd',
  'ibv_alloc_pd',
  'ibv_create_comp_channel',
  'ibv_create_cq',
  'ibv_create_qp',
  'ibv_dealloc_pd',
  'ibv_dereg_mr',
  'ibv_destroy_cq',
  'ibv_destroy_qp',
  'ibv_reg_mr_iova2',
  'malloc',
  'mmap64',
  'munmap',
  'pthread_create',
  'pthread_join',
  'rdma_create_event_channel',
  'rdma_create_id',
  'rdma_destroy_id',
  'realloc',
  'sendmsg',
  'socket',
  'strdup',
]
  wrapped += '-Wl,--wrap=' + name
endforeach
executable('fault-sweep', files('injector.c', 'sweep.c'), link_args: wrapped, dependencies: core)
executable(
  'swept-daemon',
  files('../../../src/daemon/main.c', 'injector.c', 'swept_daemon.c'),
  include_directories: test_headers,
  link_args: wrapped + ['-Wl,--wrap=server_run'],
  dependencies: core,
)

# tests/lib/faults.sh runs these. It builds its own copy of the last, since tgtd has no sanitizers.
executable('fault-relay', files('disguise.c', 'fault_relay.c'), dependencies: core)
executable('scripted-client', 'scripted_client.c', dependencies: core)
shared_module('gated-disk', 'gated_disk.c')
