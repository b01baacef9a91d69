configure_file(input: 'build.h.in', output: 'build.h', configuration: build_facts)
