/* A failure in words, with the kind that decides a command's exit code. */
#pragma once

#include <errno.h>
#include <time.h>

/* The values are the documented exit codes. */
enum fault_kind {
	FAULT_NONE = 0,
	FAULT_IO = 1,
	FAULT_USAGE = 2,
	FAULT_UNREACHABLE = 3,
	FAULT_AUTHENTICATION = 4,
	FAULT_ACCESS = 5,
	FAULT_NOT_FOUND = 6,
	FAULT_IN_USE = 7,
	FAULT_HOST = 8,
};

/* For a caller that acts on one cause in particular, so that none has to read the text. */
enum fault_detail {
	FAULT_DETAIL_NONE,
	FAULT_PEER_CLOSED,	    /* the other end closed or reset the connection */
	FAULT_PEER_CLOSED_AT_LOGIN, /* the same, with a login unanswered */
	FAULT_AT_LOGIN,		    /* any other failure once connected, before the login's end */
	FAULT_NO_ISER_THERE,	    /* the portal answers, and turns iSER down */
	FAULT_BAD_URL,
	FAULT_PATH_TAKEN, /* a front end could not start, as another has its place */
	FAULT_RESERVED,	  /* the LUN is another host's, or vacant */
};

#define FAULT_TEXT_SIZE 768

struct fault {
	enum fault_kind kind;
	enum fault_detail detail; /* fault_set() clears it */
	time_t when;
	/* "cause; remedy", on one line. Always valid UTF-8 with no control characters. */
	char text[FAULT_TEXT_SIZE];
};

/* Returns a negative errno that suits @kind, for `return fault_set(...)`. Never allocates. */
int fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Puts "context: " before the text. Returns what fault_set() did. */
int fault_prefix(struct fault *fault, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Adds to the end of the text. Returns what fault_set() did. */
int fault_append(struct fault *fault, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Copies @cause into @fault. Returns what fault_set() did. */
int fault_copy(struct fault *fault, const struct fault *cause);

static inline int fault_out_of_memory(struct fault *fault)
{
	fault_set(fault, FAULT_HOST, "out of memory; free some, or raise this process's limit");
	return -ENOMEM;
}
