/* Which identities could be defaults, and what is known of the targets behind them. */
#include <criterion/criterion.h>

#include "base/list.h"
#include "values/known_targets.h"

Test(identity, only_a_registered_or_random_one_is_strong)
{
	static const struct {
		bool is_weak;
		struct volume_info info;
	} disks[] = {
		{ true,
		  { .vendor = "IET",
		    .identity = { "naa.60000000000000000e00000000010001", "beaf11" } } },
		{ true, { .vendor = "LIO-ORG", .identity = { "t10.LIO-ORG", "" } } },
		{ true,
		  { .vendor = "SCST_BIO", .identity = { "eui.3161326233633464", "1a2b3c4d" } } },
		{ true,
		  { .vendor = "FreeBSD", .identity = { "naa.3000000099ca95ec", "10000001" } } },
		{ true,
		  { .vendor = "NEW", .identity = { "t10.NEW disk0", "0000000000000000001" } } },
		{ true, { .vendor = "NEW" } },
		{ false,
		  { .vendor = "LIO-ORG",
		    .identity = { "naa.6001405d3e0c1b2a9f8e7d6c5b4a3921", "1" } } },
		{ false, { .vendor = "NEW", .identity = { "eui.0025385b71b0a8f1", "" } } },
		{ false,
		  { .vendor = "NEW", .identity = { "", "7c9e6679-7425-40de-944b-e07fc1f90ae7" } } },
		{ false, { .vendor = "ISERATT", .identity = { "naa.3123456789abcdef", "db" } } },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(disks); i++)
		cr_assert_eq(disk_identity_is_weak(&disks[i].info), disks[i].is_weak, "disk %zu",
			     i);
}

Test(identity, lio_with_a_disk_in_user_space_is_not_trusted_to_fence)
{
	struct volume_info lio = { .vendor = "LIO-ORG", .model = "disk0" };
	struct volume_info tcmu = { .vendor = "LIO-ORG", .model = "TCMU device" };

	cr_assert(disk_fencing_traits(&lio).login_drains);
	cr_assert_not(disk_fencing_traits(&tcmu).login_drains ||
		      disk_fencing_traits(&tcmu).reset_drains);
}
