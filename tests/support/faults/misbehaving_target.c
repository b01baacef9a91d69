/*
 * Linked into iser-target, this makes it misbehave when it answers a read of the disk. The file
 * $MISBEHAVIOUR holds a name from the table below, followed by " once" if the file is to be removed
 * when that has been done. While there is no such file, the target behaves.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "iscsi/pdu.h"
#include "iser/header.h"
#include "iwarp/iwarp.h"

#define SMALLEST_DISK_READ_BYTES 4096

int __real_iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
			      struct provider **provider, struct fault *fault);
int __wrap_iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
			      struct provider **provider, struct fault *fault);

/* A read's data, held back until its response is posted, which is the very next request. */
struct answer {
	struct endpoint *endpoint;
	const void *data;
	uint32_t data_bytes;
	struct remote_buffer remote;
	struct endpoint_send send;
	uint8_t *bhs;
};

static const struct provider_ops *real;
static struct provider_ops wrapped;
static struct answer held;
static struct endpoint *muted;

static void place(const struct answer *answer, const void *data, uint32_t bytes)
{
	real->post_write(answer->endpoint, data, bytes, answer->remote);
}

static void respond(const struct answer *answer)
{
	real->post_send(answer->endpoint, &answer->send);
}

static void behave(struct answer *answer)
{
	place(answer, answer->data, answer->data_bytes);
	respond(answer);
}

static void answer_twice(struct answer *answer)
{
	behave(answer);
	answer->send.invalidate = false;
	respond(answer);
}

static void use_unknown_tag(struct answer *answer)
{
	answer->bhs[BHS_ITT] ^= 0x40;
	behave(answer);
}

static void overstate_segment(struct answer *answer)
{
	bhs_set_data_bytes(answer->bhs, 4000);
	behave(answer);
}

static void overstate_sense(struct answer *answer)
{
	static const uint8_t length_of_sense[] = { 0xff, 0xff };

	bhs_set_data_bytes(answer->bhs, sizeof(length_of_sense));
	answer->send.payload = length_of_sense;
	answer->send.payload_bytes = sizeof(length_of_sense);
	behave(answer);
}

static void claim_residual(struct answer *answer, uint32_t bytes)
{
	answer->bhs[BHS_FLAGS] |= ISCSI_RESIDUAL_UNDERFLOW;
	put_be32(answer->bhs + BHS_RESIDUAL, bytes);
	place(answer, answer->data, answer->data_bytes / 2);
	respond(answer);
}

static void claim_impossible_residual(struct answer *answer)
{
	claim_residual(answer, UINT32_MAX);
}

static void succeed_with_half(struct answer *answer)
{
	claim_residual(answer, answer->data_bytes / 2);
}

static void succeed_with_nothing(struct answer *answer)
{
	respond(answer);
}

static void write_past_the_buffer(struct answer *answer)
{
	answer->remote.address++;
	behave(answer);
}

static void write_after_the_response(struct answer *answer)
{
	static const char scribble[] = "written after the response";

	answer->send.invalidate = false;
	behave(answer);
	place(answer, scribble, sizeof(scribble));
}

/* Pings are still answered. */
static void never_answer(struct answer *answer)
{
}

static void fall_silent(struct answer *answer)
{
	muted = answer->endpoint;
}

static const struct {
	const char *name;
	void (*act)(struct answer *answer);
} misbehaviours[] = {
	{ "twice", answer_twice },
	{ "unknown-tag", use_unknown_tag },
	{ "long-segment", overstate_segment },
	{ "long-sense", overstate_sense },
	{ "impossible-residual", claim_impossible_residual },
	{ "half", succeed_with_half },
	{ "no-data", succeed_with_nothing },
	{ "overrun", write_past_the_buffer },
	{ "late-write", write_after_the_response },
	{ "no-answer", never_answer },
	{ "silence", fall_silent },
};

static void act_as_told(struct answer *answer)
{
	const char *path = getenv("MISBEHAVIOUR");
	FILE *file = path ? fopen(path, "re") : NULL;
	char name[32] = "", once[8];

	if (file && fscanf(file, "%31s %7s", name, once) == 2)
		unlink(path);
	if (file)
		fclose(file);
	for (size_t i = 0; i < ARRAY_LENGTH(misbehaviours); i++) {
		if (strcmp(name, misbehaviours[i].name) == 0) {
			misbehaviours[i].act(answer);
			return;
		}
	}
	behave(answer);
}

static void post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		       struct remote_buffer remote)
{
	if (bytes < SMALLEST_DISK_READ_BYTES)
		real->post_write(endpoint, buffer, bytes, remote);
	else
		held = (struct answer){ endpoint, buffer, bytes, .remote = remote };
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct answer answer = held;

	held.endpoint = NULL;
	if (endpoint == muted)
		return;
	if (answer.endpoint != endpoint) {
		real->post_send(endpoint, send);
		return;
	}
	answer.send = *send;
	answer.bhs = (uint8_t *)send->header + ISER_HEADER_BYTES;
	act_as_told(&answer);
}

static int accept_request(struct connect_request *request, const struct endpoint_config *config,
			  struct endpoint **endpoint, struct fault *fault)
{
	int error = real->accept(request, config, endpoint, fault);

	if (!error)
		(*endpoint)->ops = &wrapped;
	return error;
}

static void close_endpoint(struct endpoint *endpoint)
{
	if (endpoint == muted)
		muted = NULL;
	real->close(endpoint);
}

int __wrap_iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
			      struct provider **provider, struct fault *fault)
{
	int error = __real_iwarp_provider_new(loop, options, provider, fault);

	if (error)
		return error;
	real = (*provider)->ops;
	wrapped = *real;
	wrapped.accept = accept_request;
	wrapped.post_write = post_write;
	wrapped.post_send = post_send;
	wrapped.close = close_endpoint;
	(*provider)->ops = &wrapped;
	return 0;
}
