messages = custom_target(
  'csi-messages',
  input: 'csi.proto',
  output: ['csi.pb-c.c', 'csi.pb-c.h'],
  command: [protoc, '--c_out=@OUTDIR@', '--proto_path=@CURRENT_SOURCE_DIR@', '@INPUT@'],
)
programs += {
  'iser-attach-csi': {
    'sources': [
      messages,
      files(
        'backend.c',
        'backends.c',
        'call.c',
        'capability.c',
        'fencing.c',
        'identity.c',
        'listing.c',
        'main.c',
        'methods.c',
        'node_volume.c',
        'parameters.c',
        'provisioning.c',
        'publishing.c',
        'server.c',
        'staging.c',
        'usage.c',
      ),
    ],
    'dependencies': needs['csi'] + [declare_dependency(include_directories: include_directories('.'))],
    'directory': 'sbindir',
  },
}
