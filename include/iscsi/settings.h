/* What a login is asked to do, and what it agrees on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ISCSI_BHS_BYTES 48
#define ISCSI_ISID_BYTES 6
#define ISCSI_NAME_SIZE 224 /* 223 bytes and a NUL */
#define CHAP_TEXT_SIZE 256

/* The data segment that we offer, and accept, in one PDU other than Data-In and Data-Out. */
#define ISCSI_SEGMENT_BYTES 8192U

enum transport { TRANSPORT_ISER, TRANSPORT_TCP };

/* The values are CHAP_A's. */
enum chap_algorithm {
	CHAP_ANY = 0,
	CHAP_MD5 = 5,
	CHAP_SHA1 = 6,
	CHAP_SHA256 = 7,
	CHAP_SHA3_256 = 8,
};

/* Unused when @user is empty. */
struct chap_credentials {
	char user[CHAP_TEXT_SIZE];
	char secret[CHAP_TEXT_SIZE];
};

enum digest_choice { DIGEST_PREFER_NONE, DIGEST_NONE, DIGEST_CRC32C };

struct iscsi_settings {
	enum transport transport;
	char initiator_name[ISCSI_NAME_SIZE];
	char target_name[ISCSI_NAME_SIZE];   /* empty for a discovery session */
	struct chap_credentials chap;	     /* who we are */
	struct chap_credentials target_chap; /* who the target must prove to be */
	enum chap_algorithm chap_algorithm;
	enum digest_choice header_digest; /* TCP only */
	enum digest_choice data_digest;
};

struct iscsi_parameters {
	bool rdma_extensions;
	bool hello_required;
	bool immediate_data;
	bool initial_r2t;
	bool header_digest;
	bool data_digest;
	uint32_t first_burst_bytes;
	uint32_t max_burst_bytes;
	uint32_t send_segment_bytes;	/* the longest data segment that the peer takes */
	uint32_t receive_segment_bytes; /* the longest that it may send us */
	int32_t group_tag;		/* TargetPortalGroupTag, or -1 if none came */
};
