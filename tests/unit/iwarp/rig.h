/* The provider on a real loop, facing a plain socket that the test drives by hand. */
#pragma once

#include <criterion/criterion.h>

#include "base/bytes.h"
#include "iwarp/iwarp.h"
#include "wire.h"

#define RIG_RECEIVES 8
#define RIG_RECEIVE_BYTES 256
#define RIG_TIMEOUT_MS 3000

/* A string literal as a pointer and a length. */
#define BYTES(literal) literal, sizeof(literal) - 1
#define REQUEST "MPA ID Req Frame"
#define REPLY "MPA ID Rep Frame"
#define PADDED_PRIVATE_DATA "\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
#define DEFAULT_REQUEST REQUEST "\x10\x02\x00\x20\x80\x80\x80\x01" PADDED_PRIVATE_DATA

/* An endpoint's owner, which records what it is told. */
struct side {
	struct endpoint *endpoint;
	bool established;
	bool failed;
	bool closed;
	struct fault fault;
	uint8_t private_data[64];
	size_t private_bytes;
	unsigned int received;
	struct endpoint_message messages[RIG_RECEIVES];
	uint8_t buffers[RIG_RECEIVES][RIG_RECEIVE_BYTES];
	void (*on_message)(struct side *side, const struct endpoint_message *message);
};

struct rig {
	struct loop *loop;
	struct provider *provider;
	struct provider_domain *domain;
	struct provider_listener *listener;
	struct sockaddr_storage address;
	struct side initiator;
	struct side target;
	bool rejects;
	int raw_listener;
	int raw; /* the far end of the side under test */
	struct wire wire;
};

extern struct rig rig;

void rig_start(struct iwarp_options options);
void rig_stop(void);

/* One turn of the loop, which waits up to a millisecond. */
void rig_turn(void);
void rig_skip_time(uint64_t milliseconds);
#define rig_until(condition)                                   \
	for (int turns = 0; !(condition); turns++, rig_turn()) \
	cr_assert_lt(turns, 5000, "never true: %s", #condition)

/* Our initiator connects to rig.address. */
void rig_connect(void);
/* A plain socket listens at rig.address. */
void rig_listen_raw(void);
/* Both, and its end of the connection becomes rig.raw. */
void rig_connect_to_raw(void);
void rig_accept_raw(void);
/* The same, and the plain socket answers the MPA request. */
void rig_open_initiator(bool crc);

/* Our target listens at rig.address. */
void rig_listen(void);
int rig_dial_raw(void);
/* A plain socket connects to it, offers to answer @ird reads, and sends a first message. */
void rig_open_target(uint8_t ird);

void raw_write(const void *bytes, size_t length);
void raw_read(void *bytes, size_t length);
void raw_expect(const void *bytes, size_t length);
/* Each of these takes what is in rig.wire, and empties it. */
void raw_write_wire(void);
void raw_expect_wire(void);
void raw_expect_silence(void);
void raw_expect_terminate(uint16_t code);
bool raw_is_closed(int fd);

void expect_failure(struct side *side, enum fault_kind kind, const char *words);
