/* One peer's memory, registered once on each device that its connections come to use. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "internal.h"

static struct verbs_domain *domain_from(struct provider_domain *domain)
{
	return container_of(domain, struct verbs_domain, domain);
}

int verbs_domain_new(struct provider *provider, void *memory, size_t bytes, enum key_strategy keys,
		     struct provider_domain **result, struct fault *fault)
{
	struct verbs_domain *domain = malloc(sizeof(*domain));

	if (!domain)
		return fault_out_of_memory(fault);
	*domain = (struct verbs_domain){
		.domain.provider = provider,
		.memory = memory,
		.bytes = bytes,
		.keys = keys,
	};
	list_init(&domain->registrations);
	*result = &domain->domain;
	return 0;
}

void verbs_registration_free(struct registration *registration)
{
	list_remove(&registration->domain_node);
	list_remove(&registration->device_node);
	if (registration->mr)
		ibv_dereg_mr(registration->mr);
	if (registration->pd)
		ibv_dealloc_pd(registration->pd);
	free(registration);
}

void verbs_domain_free(struct provider_domain *base)
{
	if (!base)
		return;

	struct verbs_domain *domain = domain_from(base);

	list_for_each(node, &domain->registrations)
		verbs_registration_free(container_of(node, struct registration, domain_node));
	free(domain);
}

int verbs_register(const struct registration *registration, void *memory, size_t bytes,
		   unsigned int access, struct ibv_mr **mr, struct fault *fault)
{
	char what[64];

	*mr = ibv_reg_mr_iova2(registration->pd, memory, bytes, (uintptr_t)memory, access);
	if (*mr)
		return 0;

	int error = errno;

	text_format(what, sizeof(what), "%zu KiB of registered memory", (size_t)(bytes / KIB));
	return verbs_resource_fault(fault, registration->device, what, error);
}

static int fill_registration(struct registration *registration, const struct verbs_domain *domain,
			     const struct endpoint_config *config, struct fault *fault)
{
	registration->pd = ibv_alloc_pd(registration->device->context);
	if (!registration->pd)
		return verbs_resource_fault(fault, registration->device, "a protection domain",
					    errno);

	int error = verbs_keys_choose(registration, domain->keys, config, fault);

	if (error || !domain->memory)
		return error;
	return verbs_register(registration, domain->memory, domain->bytes,
			      registration->keys->region_access, &registration->mr, fault);
}

int verbs_registration_get(struct verbs_endpoint *endpoint, struct fault *fault)
{
	struct verbs_domain *domain = domain_from(endpoint->config.domain);
	struct registration *registration;

	list_for_each(node, &domain->registrations) {
		registration = container_of(node, struct registration, domain_node);
		if (registration->device == endpoint->device) {
			endpoint->registration = registration;
			return 0;
		}
	}
	registration = calloc(1, sizeof(*registration));
	if (!registration)
		return fault_out_of_memory(fault);
	registration->device = endpoint->device;

	int error = fill_registration(registration, domain, &endpoint->config, fault);

	if (error) {
		verbs_registration_free(registration);
		return error;
	}
	list_append(&domain->registrations, &registration->domain_node);
	list_append(&endpoint->device->registrations, &registration->device_node);
	endpoint->registration = registration;
	return 0;
}
