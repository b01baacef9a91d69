/* The Basic Header Segment of RFC 7143, section 11, for initiator and target alike. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "iscsi/settings.h"

#define ISCSI_RESERVED_TAG UINT32_MAX
#define ISCSI_DIGEST_BYTES 4U
#define ISCSI_SEGMENT_BYTES_MAX 0xffffffU

enum iscsi_opcode {
	ISCSI_OP_NOP_OUT = 0x00,
	ISCSI_OP_SCSI_COMMAND = 0x01,
	ISCSI_OP_TMF_REQUEST = 0x02,
	ISCSI_OP_LOGIN_REQUEST = 0x03,
	ISCSI_OP_TEXT_REQUEST = 0x04,
	ISCSI_OP_DATA_OUT = 0x05,
	ISCSI_OP_LOGOUT_REQUEST = 0x06,
	ISCSI_OP_NOP_IN = 0x20,
	ISCSI_OP_SCSI_RESPONSE = 0x21,
	ISCSI_OP_TMF_RESPONSE = 0x22,
	ISCSI_OP_LOGIN_RESPONSE = 0x23,
	ISCSI_OP_TEXT_RESPONSE = 0x24,
	ISCSI_OP_DATA_IN = 0x25,
	ISCSI_OP_LOGOUT_RESPONSE = 0x26,
	ISCSI_OP_R2T = 0x31,
	ISCSI_OP_ASYNC_MESSAGE = 0x32,
	ISCSI_OP_REJECT = 0x3f,
};

#define ISCSI_OPCODE_MASK 0x3fU
#define ISCSI_IMMEDIATE 0x40U /* beside the opcode */

/* Byte offsets, for get_be32() and its kin. */
enum bhs_offset {
	BHS_OPCODE = 0,
	BHS_FLAGS = 1,
	BHS_AHS_WORDS = 4,
	BHS_DATA_LENGTH = 5,
	BHS_LUN = 8,
	BHS_ITT = 16,
	BHS_TTT = 20,

	/* From the initiator. */
	BHS_CMD_SN = 24,
	BHS_EXP_STAT_SN = 28,
	/* From the target. */
	BHS_STAT_SN = 24,
	BHS_EXP_CMD_SN = 28,
	BHS_MAX_CMD_SN = 32,

	/* SCSI Command */
	BHS_EXPECTED_LENGTH = 20,
	BHS_CDB = 32,
	/* SCSI Response, Data-In, Data-Out and R2T */
	BHS_RESPONSE = 2, /* also of task management and logout */
	BHS_STATUS = 3,
	BHS_DATA_SN = 36, /* also ExpDataSN and R2TSN */
	BHS_BUFFER_OFFSET = 40,
	BHS_RESIDUAL = 44,
	BHS_DESIRED_LENGTH = 44,
	/* Task management */
	BHS_REFERENCED_TAG = 20,
	BHS_REF_CMD_SN = 32,
	/* Login and logout */
	BHS_VERSION_MIN = 3, /* the active version, in a response */
	BHS_ISID = 8,
	BHS_TSIH = 14,
	BHS_LOGIN_STATUS = 36, /* class, then detail */
	/* Async Message */
	BHS_ASYNC_EVENT = 36,
	/* Reject */
	BHS_REJECT_REASON = 2,
};

/* The bits of BHS_FLAGS. */
#define ISCSI_FINAL 0x80U
#define ISCSI_CONTINUE 0x40U /* login and text */
#define ISCSI_LOGIN_TRANSIT 0x80U
#define ISCSI_COMMAND_READ 0x40U
#define ISCSI_COMMAND_WRITE 0x20U
#define ISCSI_COMMAND_SIMPLE 0x01U
#define ISCSI_RESIDUAL_OVERFLOW 0x04U
#define ISCSI_RESIDUAL_UNDERFLOW 0x02U
#define ISCSI_DATA_HAS_STATUS 0x01U
#define ISCSI_FUNCTION_MASK 0x7fU /* a task management function, or a logout reason */

enum iscsi_stage {
	ISCSI_STAGE_SECURITY = 0,
	ISCSI_STAGE_OPERATIONAL = 1,
	ISCSI_STAGE_FULL_FEATURE = 3,
};

/* The class is the high byte. */
enum iscsi_login_status {
	ISCSI_LOGIN_SUCCESS = 0x0000,
	ISCSI_LOGIN_MOVED_TEMPORARILY = 0x0101,
	ISCSI_LOGIN_INITIATOR_ERROR = 0x0200,
	ISCSI_LOGIN_AUTHENTICATION_FAILED = 0x0201,
	ISCSI_LOGIN_FORBIDDEN = 0x0202,
	ISCSI_LOGIN_NOT_FOUND = 0x0203,
	ISCSI_LOGIN_TARGET_REMOVED = 0x0204,
	ISCSI_LOGIN_UNSUPPORTED_VERSION = 0x0205,
	ISCSI_LOGIN_TOO_MANY_CONNECTIONS = 0x0206,
	ISCSI_LOGIN_MISSING_PARAMETER = 0x0207,
	ISCSI_LOGIN_UNSUPPORTED_SESSION_TYPE = 0x0209,
	ISCSI_LOGIN_NO_SUCH_SESSION = 0x020a,
	ISCSI_LOGIN_TARGET_ERROR = 0x0300,
	ISCSI_LOGIN_UNAVAILABLE = 0x0301,
	ISCSI_LOGIN_OUT_OF_RESOURCES = 0x0302,
};

enum iscsi_tmf_function {
	ISCSI_TMF_ABORT_TASK = 1,
	ISCSI_TMF_ABORT_TASK_SET = 2,
	ISCSI_TMF_CLEAR_TASK_SET = 4,
	ISCSI_TMF_LUN_RESET = 5,
	ISCSI_TMF_TASK_REASSIGN = 8,
};

enum iscsi_tmf_response {
	ISCSI_TMF_COMPLETE = 0,
	ISCSI_TMF_NO_SUCH_TASK = 1,
	ISCSI_TMF_NO_SUCH_LUN = 2,
	ISCSI_TMF_NO_REASSIGNMENT = 4,
	ISCSI_TMF_NOT_SUPPORTED = 5,
};

enum iscsi_logout_reason {
	ISCSI_LOGOUT_SESSION = 0,
	ISCSI_LOGOUT_FOR_RECOVERY = 2,
};

enum iscsi_async_event {
	ISCSI_ASYNC_SENSE = 0,
	ISCSI_ASYNC_LOG_OUT = 1,
	ISCSI_ASYNC_CONNECTION_DROPPED = 2,
	ISCSI_ASYNC_SESSION_DROPPED = 3,
	ISCSI_ASYNC_RENEGOTIATE = 4,
};

enum iscsi_reject_reason {
	ISCSI_REJECT_DATA_DIGEST = 0x02,
	ISCSI_REJECT_PROTOCOL_ERROR = 0x04,
	ISCSI_REJECT_NOT_SUPPORTED = 0x05,
	ISCSI_REJECT_TOO_MANY_IMMEDIATE = 0x06,
	ISCSI_REJECT_TASK_IN_PROGRESS = 0x07,
	ISCSI_REJECT_INVALID_FIELD = 0x09,
	ISCSI_REJECT_OUT_OF_RESOURCES = 0x0a,
	ISCSI_REJECT_WAITING_FOR_LOGOUT = 0x0c,
};

static inline unsigned int bhs_opcode(const uint8_t *bhs)
{
	return bhs[BHS_OPCODE] & ISCSI_OPCODE_MASK;
}

static inline bool bhs_is_immediate(const uint8_t *bhs)
{
	return bhs[BHS_OPCODE] & ISCSI_IMMEDIATE;
}

static inline uint32_t bhs_ahs_bytes(const uint8_t *bhs)
{
	return 4U * bhs[BHS_AHS_WORDS];
}

static inline uint32_t bhs_data_bytes(const uint8_t *bhs)
{
	return get_be24(bhs + BHS_DATA_LENGTH);
}

static inline void bhs_set_data_bytes(uint8_t *bhs, uint32_t bytes)
{
	put_be24(bhs + BHS_DATA_LENGTH, bytes);
}

static inline uint32_t bhs_itt(const uint8_t *bhs)
{
	return get_be32(bhs + BHS_ITT);
}

static inline uint32_t bhs_ttt(const uint8_t *bhs)
{
	return get_be32(bhs + BHS_TTT);
}

/* Zeroes the other fields. @opcode may carry ISCSI_IMMEDIATE. */
static inline void bhs_init(uint8_t *bhs, unsigned int opcode, unsigned int flags, uint32_t itt)
{
	memset(bhs, 0, ISCSI_BHS_BYTES);
	bhs[BHS_OPCODE] = (uint8_t)opcode;
	bhs[BHS_FLAGS] = (uint8_t)flags;
	put_be32(bhs + BHS_ITT, itt);
}

static inline unsigned int bhs_current_stage(const uint8_t *bhs)
{
	return bhs[BHS_FLAGS] >> 2 & 3U;
}

static inline unsigned int bhs_next_stage(const uint8_t *bhs)
{
	return bhs[BHS_FLAGS] & 3U;
}

/* A login PDU's flags. It asks to move on, or agrees to, when @next is not @current. */
static inline unsigned int iscsi_login_flags(unsigned int current, unsigned int next)
{
	return current << 2 | (next == current ? 0 : ISCSI_LOGIN_TRANSIT | next);
}

/* The zeros that follow a data segment on TCP. */
static inline uint32_t iscsi_padding_bytes(uint32_t data_bytes)
{
	return -data_bytes & 3U;
}

/* Sequence numbers wrap (RFC 1982): how far @a is ahead of @b, negative if it is behind. */
static inline int32_t serial_distance(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b);
}

static inline bool serial_before(uint32_t a, uint32_t b)
{
	return serial_distance(a, b) < 0;
}
