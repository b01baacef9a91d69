/* Opening a logical unit, and following the size of its file. */
#include "unit.h"

#include <nettle/sha2.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "reservation_file.h"
#include "tuples.h"

static void identify(struct unit *unit, const char *serial)
{
	struct sha256_ctx hash;

	unit->identity_lasts = serial || store_identify(&unit->data, unit->path, unit->identity);
	if (serial) {
		text_copy(unit->serial, sizeof(unit->serial), serial);
	} else {
		if (!unit->identity_lasts)
			log_warning(unit->path,
				    "the device has no identifier of its own, so its LUN's serial "
				    "changes when this host restarts; give it one with --serial");
		text_from_hex_bytes(unit->serial, unit->identity, sizeof(unit->identity));
	}
	/* From the serial alone, so that --serial carries a whole identity to another host. */
	sha256_init(&hash);
	sha256_update(&hash, strlen(unit->serial), (const uint8_t *)unit->serial);
	hash_finish(&nettle_sha256, &hash, unit->identity, sizeof(unit->identity));
}

int unit_measure(struct unit *unit, uint64_t *blocks, struct fault *fault)
{
	uint64_t size_bytes = 0;
	int error = store_size(&unit->data, &size_bytes);

	if (error)
		return fault_set(fault, FAULT_IO, "%s: cannot tell its size: %s", unit->path,
				 strerror(-error));
	if (size_bytes < unit->block_size)
		return fault_set(fault, FAULT_USAGE,
				 "%s: it is smaller than one block; give --size, such as --size 1G",
				 unit->path);
	if (size_bytes % unit->block_size)
		log_warning(unit->path,
			    "its last %ju bytes are not served: they do not fill a block",
			    (uintmax_t)(size_bytes % unit->block_size));
	*blocks = size_bytes / unit->block_size;
	return unit->is_protected ? tuples_cover(unit, *blocks, fault) : 0;
}

int unit_open(struct unit *unit, uint16_t number, const struct unit_options *options,
	      struct fault *fault)
{
	int error;

	*unit = (struct unit){
		.path = options->store.path,
		.number = number,
		.block_size = options->block_size,
		.read_only = options->store.read_only,
		.tuples.fd = -1,
	};
	error = store_open(&unit->data, &options->store, fault);
	if (!error)
		error = tuples_open(unit, options->protection, fault);
	if (!error)
		error = unit_measure(unit, &unit->blocks, fault);
	if (!error) {
		identify(unit, options->serial);
		error = reservation_file_open(unit, options->state_directory, fault);
	}
	if (error)
		unit_close(unit);
	return error;
}

int unit_flush(struct unit *unit)
{
	int error = unit->read_only ? 0 : store_flush(&unit->data);

	return error || unit->read_only || !unit->is_protected ? error : store_flush(&unit->tuples);
}

void unit_close(struct unit *unit)
{
	reservations_free(&unit->reservations);
	free(unit->reservation_path);
	unit->reservation_path = NULL;
	store_close(&unit->tuples);
	store_close(&unit->data);
}
