/* MPA's request and reply frames, and the negotiation that they carry. */
#include "mpa.h"

#include <errno.h>

#include "base/bytes.h"
#include "terminate.h"

#define KEY_BYTES 16U
#define FLAGS_OFFSET 16
#define REVISION_OFFSET 17
#define PRIVATE_LENGTH_OFFSET 18
#define ENHANCED_BYTES 4U

#define FLAG_MARKERS 0x80
#define FLAG_CRC 0x40
#define FLAG_REJECTED 0x20
#define FLAG_ENHANCED 0x10

#define IRD_PEER_TO_PEER 0x8000
#define IRD_READY_SEND 0x4000
#define ORD_READY_WRITE 0x8000
#define ORD_READY_READ 0x4000
#define DEPTH_MASK 0x3fff
#define DEPTH_NOT_NEGOTIATED DEPTH_MASK

/* When the peer does not state its IRD. An adapter that is used for storage has at least this. */
#define ASSUMED_PEER_IRD 8U

static const uint8_t keys[][KEY_BYTES + 1] = {
	[MPA_REQUEST] = "MPA ID Req Frame",
	[MPA_REPLY] = "MPA ID Rep Frame",
};

static bool is_enhanced(const uint8_t *header)
{
	return header[REVISION_OFFSET] >= 2 && (header[FLAGS_OFFSET] & FLAG_ENHANCED);
}

int mpa_frame_missing(enum mpa_direction direction, const uint8_t *bytes, size_t length)
{
	if (memcmp(bytes, keys[direction], MIN(length, KEY_BYTES)) != 0)
		return -EPROTO;
	if (length < MPA_HEADER_BYTES)
		return (int)(MPA_HEADER_BYTES - length);

	size_t private_bytes = get_be16(bytes + PRIVATE_LENGTH_OFFSET);
	size_t whole = MPA_HEADER_BYTES + private_bytes;

	if (private_bytes > MPA_PRIVATE_BYTES_MAX)
		return -EMSGSIZE;
	/* siw leaves the flag set in a rejection that has no private data. */
	if (is_enhanced(bytes) && private_bytes < ENHANCED_BYTES &&
	    !(bytes[FLAGS_OFFSET] & FLAG_REJECTED))
		return -EMSGSIZE;
	return length < whole ? (int)(whole - length) : 0;
}

void mpa_frame_decode(const uint8_t *bytes, struct mpa_frame *frame)
{
	*frame = (struct mpa_frame){
		.revision = bytes[REVISION_OFFSET],
		.markers = bytes[FLAGS_OFFSET] & FLAG_MARKERS,
		.crc = bytes[FLAGS_OFFSET] & FLAG_CRC,
		.rejected = bytes[FLAGS_OFFSET] & FLAG_REJECTED,
		.private_data = bytes + MPA_HEADER_BYTES,
		.private_bytes = get_be16(bytes + PRIVATE_LENGTH_OFFSET),
	};
	if (!is_enhanced(bytes) || frame->private_bytes < ENHANCED_BYTES)
		return;

	uint16_t ird = get_be16(frame->private_data);
	uint16_t ord = get_be16(frame->private_data + 2);

	frame->enhanced = true;
	frame->ird = ird & DEPTH_MASK;
	frame->ord = ord & DEPTH_MASK;
	frame->peer_to_peer = ird & IRD_PEER_TO_PEER;
	frame->ready_signals = (ird & IRD_READY_SEND ? MPA_READY_SEND : 0U) |
			       (ord & ORD_READY_WRITE ? MPA_READY_WRITE : 0U) |
			       (ord & ORD_READY_READ ? MPA_READY_READ : 0U);
	frame->private_data += ENHANCED_BYTES;
	frame->private_bytes -= ENHANCED_BYTES;
}

size_t mpa_frame_encode(enum mpa_direction direction, const struct mpa_frame *frame,
			uint8_t bytes[MPA_FRAME_BYTES_MAX])
{
	size_t length = MPA_HEADER_BYTES;

	memcpy(bytes, keys[direction], KEY_BYTES);
	bytes[FLAGS_OFFSET] =
		(uint8_t)((frame->crc ? FLAG_CRC : 0) | (frame->rejected ? FLAG_REJECTED : 0) |
			  (frame->enhanced ? FLAG_ENHANCED : 0));
	bytes[REVISION_OFFSET] = frame->revision;
	if (frame->enhanced) {
		unsigned int signals = frame->ready_signals;
		int ird_flags = (frame->peer_to_peer ? IRD_PEER_TO_PEER : 0) |
				(signals & MPA_READY_SEND ? IRD_READY_SEND : 0);
		int ord_flags = (signals & MPA_READY_WRITE ? ORD_READY_WRITE : 0) |
				(signals & MPA_READY_READ ? ORD_READY_READ : 0);

		put_be16(bytes + length, (uint16_t)(frame->ird | ird_flags));
		put_be16(bytes + length + 2, (uint16_t)(frame->ord | ord_flags));
		length += ENHANCED_BYTES;
	}
	if (frame->private_bytes)
		memcpy(bytes + length, frame->private_data, frame->private_bytes);
	length += frame->private_bytes;
	put_be16(bytes + PRIVATE_LENGTH_OFFSET, (uint16_t)(length - MPA_HEADER_BYTES));
	return length;
}

/* Even a side that issues no reads keeps one, for the signal of peer-to-peer mode. */
static uint32_t agree_ord(bool issues_reads, const struct mpa_frame *peer)
{
	bool stated = peer->enhanced && peer->ird != DEPTH_NOT_NEGOTIATED;

	return MIN(issues_reads ? MPA_READS_MAX : 1U, stated ? peer->ird : ASSUMED_PEER_IRD);
}

static enum mpa_ready_signal choose_ready_signal(unsigned int offered)
{
	if (offered & MPA_READY_WRITE)
		return MPA_READY_WRITE;
	if (offered & MPA_READY_READ)
		return MPA_READY_READ;
	return offered & MPA_READY_SEND ? MPA_READY_SEND : MPA_READY_NONE;
}

static int check_frame(const struct mpa_frame *frame, struct fault *fault)
{
	if (frame->revision < 1 || frame->revision > 2)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "the peer speaks MPA revision %u; set it to revision 1 or 2",
				 frame->revision);
	if (frame->markers)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "the peer demands MPA markers, which the built-in iWARP does not "
				 "send; turn markers off in the peer's adapter, or use an iWARP "
				 "device on this host");
	return 0;
}

void mpa_make_request(enum iwarp_opening opening, bool ask_for_crc, bool issues_reads,
		      struct mpa_frame *request)
{
	*request = (struct mpa_frame){ .revision = 1, .crc = ask_for_crc };
	if (opening == IWARP_REVISION_1)
		return;
	request->revision = 2;
	request->enhanced = true;
	request->ird = MPA_READS_MAX;
	request->ord = issues_reads ? MPA_READS_MAX : 1;
	request->peer_to_peer = opening == IWARP_PEER_TO_PEER;
	/*
	 * irdma would choose a Read if it could, even for a target that answers none, as LIO and
	 * SCST do not. A peer that cannot take a Write names what it can, and gets that.
	 */
	if (request->peer_to_peer)
		request->ready_signals = MPA_READY_WRITE;
}

int mpa_check_reply(const struct mpa_frame *request, const struct mpa_frame *reply,
		    struct mpa_terms *terms, struct fault *fault)
{
	*terms = (struct mpa_terms){
		.crc = request->crc || reply->crc,
		.ord = agree_ord(!request->enhanced || request->ord > 1, reply),
	};
	if (check_frame(reply, fault))
		return TERMINATE_MPA_BAD_FRAME;
	if (reply->rejected) {
		fault_set(fault, FAULT_UNREACHABLE,
			  "the portal rejected the iWARP connection; check that the target is "
			  "enabled and has room for another connection, and read its log");
		return TERMINATE_MPA_BAD_FRAME;
	}
	if (reply->ord > MPA_READS_MAX && reply->ord != DEPTH_NOT_NEGOTIATED) {
		fault_set(fault, FAULT_UNREACHABLE,
			  "the peer wants %u RDMA Reads in flight, and we answer at most %u; lower "
			  "its ORD",
			  reply->ord, MPA_READS_MAX);
		return TERMINATE_MPA_INSUFFICIENT_IRD;
	}
	if (!reply->peer_to_peer)
		return TERMINATE_NONE;

	terms->ready_signal = choose_ready_signal(
		reply->ready_signals & (terms->ord ? ~0U : ~(unsigned int)MPA_READY_READ));
	if (terms->ready_signal == MPA_READY_NONE) {
		fault_set(fault, FAULT_UNREACHABLE,
			  "the peer wants MPA's peer-to-peer mode but names no usable ready "
			  "signal; turn that mode off in its adapter");
		return TERMINATE_MPA_NO_READY_SIGNAL;
	}
	return TERMINATE_NONE;
}

int mpa_check_request(const struct mpa_frame *request, struct fault *fault)
{
	return check_frame(request, fault);
}

void mpa_make_reply(const struct iwarp_options *options, bool issues_reads,
		    const struct mpa_frame *request, struct mpa_frame *reply,
		    struct mpa_terms *terms)
{
	*terms = (struct mpa_terms){
		.crc = request->crc || options->ask_for_crc,
		.ord = agree_ord(issues_reads, request),
	};
	/* With nothing in common, RFC 6581 has us name what we support and the peer decide. */
	if (request->peer_to_peer)
		terms->ready_signal = choose_ready_signal(
			request->ready_signals ? request->ready_signals : MPA_READY_WRITE);
	*reply = (struct mpa_frame){
		.revision = request->revision == 1 ? 1 : 2,
		.crc = terms->crc,
		.enhanced = request->enhanced,
		.peer_to_peer = request->peer_to_peer,
		.ready_signals = terms->ready_signal,
		.ird = (uint16_t)MIN(MAX(request->ord, 1U), MPA_READS_MAX),
		.ord = (uint16_t)terms->ord,
	};
	if (request->ord == DEPTH_NOT_NEGOTIATED)
		reply->ird = DEPTH_NOT_NEGOTIATED;
	if (request->ird == DEPTH_NOT_NEGOTIATED)
		reply->ord = DEPTH_NOT_NEGOTIATED;
}
