/* Asking the daemon about a volume, or about all of them. */
#include "request.h"

#include <string.h>

#include "base/text.h"
#include "control/client.h"

int request_name_volume(json_t *request, const char *volume, struct fault *fault)
{
	char text[PATH_MAX];
	struct url url;
	int error = 0;

	if (url_has_scheme(volume)) {
		error = url_parse(volume, &url, fault);
		if (!error)
			url_format(url.iscsi.transport, &url.portal, url.iscsi.target_name, url.lun,
				   text);
	} else if (strchr(volume, '/') && !strstr(volume, "://")) {
		error = path_make_absolute(volume, text, fault);
	} else {
		error = volume_name_check(volume, fault);
		text_copy(text, sizeof(text), volume);
	}
	if (error)
		return error;
	json_t *name = json_string(text);

	if (!name)
		return request_no_such_volume(volume, fault);
	return json_object_set_new(request, "volume", name) ? fault_out_of_memory(fault) : 0;
}

int request_no_such_volume(const char *volume, struct fault *fault)
{
	char shown[URL_SHOWN_SIZE];

	return fault_set(fault, FAULT_NOT_FOUND,
			 "no volume '%s' is attached; 'iser-attach list' shows those that are",
			 url_show(volume, shown));
}

int request_send(json_t *request, const char *volume, json_t **result, struct fault *fault)
{
	int error = volume ? request_name_volume(request, volume, fault) : 0;

	if (error) {
		json_decref(request);
		return error;
	}
	error = control_call(request, CONTROL_START_IF_NEEDED, result, fault);
	if (error != CONTROL_NOT_RUNNING)
		return error;
	if (volume) {
		request_no_such_volume(volume, fault);
		return error;
	}
	*result = json_array();
	return *result ? 0 : fault_out_of_memory(fault);
}
