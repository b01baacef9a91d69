/* USDT probes of the provider `iser_attach`. Each is one no-op until a tracer attaches. */
#pragma once

#include <sys/sdt.h>

#define PROBE(name, first, second, third, fourth) \
	DTRACE_PROBE4(iser_attach, name, first, second, third, fourth)
