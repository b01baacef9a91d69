/* Frames written byte by byte from the RFCs, sharing nothing with the code under test. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* DDP's control byte, then RDMAP's. */
#define WIRE_WRITE 0xc140
#define WIRE_READ_REQUEST 0x4141
#define WIRE_READ_RESPONSE 0xc142
#define WIRE_SEND 0x4143
#define WIRE_SEND_INVALIDATE 0x4144
#define WIRE_SEND_SOLICITED 0x4145
#define WIRE_TERMINATE 0x4147
#define WIRE_NOT_LAST(control) ((control) & ~0x4000)

struct wire {
	bool crc;
	size_t length;
	uint8_t bytes[1 << 20];
};

void wire_tagged(struct wire *wire, uint16_t control, uint32_t key, uint64_t address,
		 const void *payload, size_t length);
void wire_untagged(struct wire *wire, uint16_t control, uint32_t invalidate_key, uint32_t queue,
		   uint32_t msn, uint32_t offset, const void *payload, size_t length);
void wire_send(struct wire *wire, uint32_t msn, const char *text);
void wire_read_request(struct wire *wire, uint32_t msn, uint32_t sink_key, uint64_t sink_address,
		       uint32_t length, uint32_t source_key, uint64_t source_address);
