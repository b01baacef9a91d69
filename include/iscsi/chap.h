/* CHAP's arithmetic (RFC 1994, and RFC 7143, section 12.1.3), for both sides. */
#pragma once

#include "iscsi/keys.h"
#include "iscsi/settings.h"

#define CHAP_DIGEST_BYTES_MAX 32
#define CHAP_CHALLENGE_BYTES_MAX 1024

struct chap_challenge {
	uint8_t identifier;
	size_t length;
	uint8_t bytes[CHAP_CHALLENGE_BYTES_MAX];
};

/* The first entry of a CHAP_A list that we have, or CHAP_ANY if there is none. */
enum chap_algorithm chap_choose_algorithm(const char *list);

/* Also the length to give a challenge. Here and below, @algorithm is not CHAP_ANY. */
size_t chap_digest_bytes(enum chap_algorithm algorithm);

/* From the values of CHAP_I and CHAP_C. Returns false if either is NULL or malformed. */
bool chap_parse_challenge(const char *identifier, const char *bytes,
			  struct chap_challenge *challenge);

/* A peer that hands our own challenge back wants us to do its arithmetic: refuse it. */
bool chap_is_reflection(const struct chap_challenge *ours, const struct chap_challenge *theirs);

/* Writes CHAP_I and CHAP_C. */
void chap_write_challenge(struct key_writer *writer, const struct chap_challenge *challenge);

/* Writes CHAP_N and CHAP_R. Wipe the writer's text once it has been sent. */
void chap_write_response(struct key_writer *writer, enum chap_algorithm algorithm,
			 const struct chap_credentials *credentials,
			 const struct chap_challenge *challenge);

/* Checks the values of CHAP_N and CHAP_R, either of which may be NULL, in constant time. */
bool chap_verify(enum chap_algorithm algorithm, const struct chap_credentials *credentials,
		 const struct chap_challenge *challenge, const char *name, const char *response);
