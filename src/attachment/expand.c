/* The disks that a URL means. */
#include <stdlib.h>
#include <string.h>

#include "attachment/attachment.h"

int attachment_options_expand(struct engine *engine, const struct attach_options *options,
			      struct attach_options **result, size_t *result_count,
			      struct fault *fault)
{
	uint32_t *luns = NULL;
	size_t count = 1;
	int error = attach_options_need_target(options, fault);

	if (!error && !options->has_lun)
		error = engine_list_disks(engine, &options->volume.target, &luns, &count, fault);
	if (error)
		return error;

	struct attach_options *each = count ? calloc(count, sizeof(*each)) : NULL;

	if (!each) {
		free(luns);
		return count ? fault_out_of_memory(fault)
			     : fault_set(fault, FAULT_NOT_FOUND,
					 "%s shows no disk to %s; map a LUN to it on the target",
					 options->volume.target.iscsi.target_name,
					 options->volume.target.iscsi.initiator_name);
	}
	for (size_t i = 0; i < count && !error; i++) {
		each[i] = *options;
		if (luns)
			error = attach_options_select_lun(&each[i], luns[i], count > 1, fault);
	}
	free(luns);
	if (error) {
		attachment_options_free(each, count);
		return error;
	}
	*result = each;
	*result_count = count;
	return 0;
}

void attachment_options_free(struct attach_options *each, size_t count)
{
	if (each)
		explicit_bzero(each, count * sizeof(*each));
	free(each);
}
