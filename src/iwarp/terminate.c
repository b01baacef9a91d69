/* Terminate codes in words. */
#include "terminate.h"

const char *terminate_describe(int code)
{
	switch ((enum terminate_code)code) {
	case TERMINATE_NONE:
		break;
	case TERMINATE_RDMAP_LOCAL:
		return "a message that it could not handle";
	case TERMINATE_RDMAP_BAD_KEY:
		return "an RDMA Read with a key that is not valid";
	case TERMINATE_RDMAP_BOUNDS:
		return "an RDMA Read outside the bounds of its key";
	case TERMINATE_RDMAP_RIGHTS:
		return "an access that its key gives no right to";
	case TERMINATE_RDMAP_CANNOT_INVALIDATE:
		return "an invalidation of the wrong key";
	case TERMINATE_RDMAP_VERSION:
		return "an unknown RDMAP version";
	case TERMINATE_RDMAP_OPCODE:
		return "an unexpected RDMAP operation";
	case TERMINATE_RDMAP_STREAM:
		return "an answer to a command whose data was still moving";
	case TERMINATE_RDMAP_MALFORMED:
		return "a frame whose length does not suit its header";
	case TERMINATE_DDP_BAD_KEY:
		return "data for a key that is not valid";
	case TERMINATE_DDP_BOUNDS:
		return "data outside the bounds of its key";
	case TERMINATE_DDP_TAGGED_VERSION:
	case TERMINATE_DDP_UNTAGGED_VERSION:
		return "an unknown DDP version";
	case TERMINATE_DDP_QUEUE:
		return "a message on the wrong queue";
	case TERMINATE_DDP_NO_BUFFER:
		return "more messages than there was room for";
	case TERMINATE_DDP_SEQUENCE:
		return "a message with the wrong sequence number";
	case TERMINATE_DDP_OFFSET:
		return "part of a message at the wrong offset";
	case TERMINATE_DDP_TOO_LONG:
		return "a message too long for its buffer";
	case TERMINATE_MPA_CRC:
		return "a frame with a bad CRC";
	case TERMINATE_MPA_BAD_FRAME:
		return "an MPA frame that is not acceptable";
	case TERMINATE_MPA_INSUFFICIENT_IRD:
		return "a demand for too many RDMA Reads in flight";
	case TERMINATE_MPA_NO_READY_SIGNAL:
		return "no usable ready signal for peer-to-peer mode";
	}
	return "something that it does not accept";
}
