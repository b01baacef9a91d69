/* One peer's memory, registered once on each device that its connections come to use. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "internal.h"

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
	list_init(&domain->loans);
	*result = &domain->domain;
	return 0;
}

static void free_if_ended(struct verbs_domain *domain)
{
	void (*freed)(void *context) = domain->freed;
	void *context = domain->freed_context;

	if (!domain->is_ending || !list_is_empty(&domain->registrations))
		return;
	free(domain);
	if (freed)
		freed(context);
}

static void deregister(struct driver_call *call)
{
	struct registration *registration = container_of(call, struct registration, release);

	if (registration->mr)
		ibv_dereg_mr(registration->mr);
}

static void deregistered(struct driver_call *call)
{
	struct registration *registration = container_of(call, struct registration, release);
	struct verbs_domain *domain = registration->domain;

	list_remove(&registration->domain_node);
	registration->domain = NULL;
	verbs_registration_release(registration);
	free_if_ended(domain);
}

static void deallocate(struct driver_call *call)
{
	struct registration *registration = container_of(call, struct registration, release);

	if (registration->pd)
		ibv_dealloc_pd(registration->pd);
}

static void deallocated(struct driver_call *call)
{
	struct registration *registration = container_of(call, struct registration, release);

	list_remove(&registration->device_node);
	verbs_device_settle(registration->device);
	free(registration);
}

/* The memory goes first, since an abandoned queue pair may keep the protection domain for long. */
void verbs_registration_release(struct registration *registration)
{
	struct verbs_provider *provider = registration->device->provider;

	if (verbs_call_is_busy(&registration->release) || !verbs_loans_end(registration))
		return;
	if (registration->domain)
		verbs_call(provider, &registration->release, deregister, deregistered);
	else if (!registration->endpoints)
		verbs_call(provider, &registration->release, deallocate, deallocated);
}

void verbs_registration_leave(struct registration *registration)
{
	registration->endpoints--;
	if (!registration->domain)
		verbs_registration_release(registration);
}

void verbs_domain_free_then(struct provider_domain *base, void (*freed)(void *context),
			    void *context)
{
	struct verbs_domain *domain = verbs_domain_from(base);

	domain->is_ending = true;
	domain->freed = freed;
	domain->freed_context = context;
	list_for_each(node, &domain->registrations)
		verbs_registration_release(container_of(node, struct registration, domain_node));
	free_if_ended(domain);
}

void verbs_domain_free(struct provider_domain *base)
{
	if (base)
		verbs_domain_free_then(base, NULL, NULL);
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

/* Goes on from where an earlier endpoint's attempt failed. */
int verbs_registration_fill(struct verbs_endpoint *endpoint, struct fault *fault)
{
	struct registration *registration = endpoint->registration;
	const struct verbs_domain *domain = registration->domain;

	if (!registration->pd)
		registration->pd = ibv_alloc_pd(registration->device->context);
	if (!registration->pd)
		return verbs_resource_fault(fault, registration->device, "a protection domain",
					    errno);

	int error = registration->keys ? 0
				       : verbs_keys_choose(registration, domain->keys,
							   &endpoint->config, fault);

	if (error || !domain->memory || registration->mr)
		return error;
	/* Data may land in any order: it is read only after a completion, which follows it all. */
	return verbs_register(registration, domain->memory, domain->bytes,
			      registration->keys->region_access | IBV_ACCESS_RELAXED_ORDERING,
			      &registration->mr, fault);
}

bool verbs_registration_join(struct verbs_endpoint *endpoint)
{
	struct verbs_domain *domain = verbs_domain_from(endpoint->config.domain);
	struct registration *registration = NULL;

	list_for_each(node, &domain->registrations)
		if (container_of(node, struct registration, domain_node)->device ==
		    endpoint->device)
			registration = container_of(node, struct registration, domain_node);
	if (!registration) {
		registration = calloc(1, sizeof(*registration));
		if (!registration)
			return false;
		registration->device = endpoint->device;
		registration->domain = domain;
		list_init(&registration->pins);
		list_append(&domain->registrations, &registration->domain_node);
		list_append(&endpoint->device->registrations, &registration->device_node);
	}
	registration->endpoints++;
	endpoint->registration = registration;
	return true;
}
