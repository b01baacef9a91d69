/* Opens the operands of `copy`, `cat` and `compare`. */
#include "operand.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"

static int check_flags(const struct invocation *invocation, struct fault *fault)
{
	const char *format = invocation_flag(invocation, "format");
	uint64_t bytes;
	int error = invocation_size(invocation, "offset", &bytes, fault);

	if (!error)
		error = invocation_size(invocation, "length", &bytes, fault);
	if (!error && format && strcmp(format, "raw") != 0)
		return fault_set(fault, FAULT_USAGE,
				 "--format can only be raw; for other formats, use qemu-img under "
				 "'iser-attach run'");
	return error;
}

int operands_prepare(struct operand *one, struct operand *other,
		     const struct invocation *invocation, struct transfer *transfer,
		     struct fault *fault)
{
	struct operand *operands[] = { one, other };
	int error;

	if (!one->is_lun && !other->is_lun)
		return fault_set(fault, FAULT_USAGE,
				 "neither side is a URL; write one as iser://HOST/TARGET/LUN");
	transfer->show_progress = invocation_flag(invocation, "progress") ||
				  (isatty(STDERR_FILENO) && log_get_level() >= LOG_LEVEL_WARNING &&
				   !invocation_flag(invocation, "no-progress"));
	error = check_flags(invocation, fault);
	if (!error)
		error = invocation_rate(invocation, "limit", &transfer->bytes_per_second, fault);
	for (size_t i = 0; !error && i < ARRAY_LENGTH(operands); i++) {
		if (operands[i]->is_lun)
			error = own_volume_prepare(&operands[i]->own, invocation, operands[i]->text,
						   fault);
	}
	return error;
}

int operand_open_lun(struct operand *operand, const struct invocation *invocation,
		     struct engine *engine, bool writes, uint64_t *length, struct fault *fault)
{
	struct own_volume *own = &operand->own;
	uint64_t offset;
	int error;

	own->options.volume.queues = 1; /* more would only take memory */
	error = own_volume_open(own, engine, writes, fault);
	if (!error)
		error = own_volume_range(own, invocation, &offset, length, fault);
	if (!error)
		error = lun_medium_new(own->volume, own->url, &operand->medium, fault);
	if (!error)
		operand->medium->start = offset;
	return error;
}

int operand_open_file(struct operand *operand, const struct invocation *invocation,
		      uint64_t *length, struct fault *fault)
{
	const struct medium *medium;
	uint64_t available;
	int error = file_medium_open_source(operand->text, &operand->medium, fault);

	if (error)
		return error;
	medium = operand->medium;
	available = medium->size - MIN(medium->start, medium->size);
	*length = available;
	error = invocation_size(invocation, "length", length, fault);
	if (!error && *length > available)
		return fault_set(fault, FAULT_USAGE,
				 "--length %" PRIu64 " is too long: %s has %" PRIu64 " bytes",
				 *length, medium->name, available);
	return error;
}

void operands_close(struct operand *one, struct operand *other)
{
	medium_free(one->medium);
	medium_free(other->medium);
	own_volume_close(&other->own);
	own_volume_close(&one->own);
}
