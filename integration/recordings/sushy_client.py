"""Boots an ISO with OpenStack's sushy. Arguments: the BMC's origin, user, password and the ISO."""

import sys

import sushy  # type: ignore[import-not-found]

origin, username, password, image = sys.argv[1:]
login = sushy.auth.SessionAuth(username=username, password=password)
root = sushy.Sushy(f"{origin}/redfish/v1", auth=login)
system = root.get_system()
system.reset_system(sushy.ResetType.FORCE_OFF)
slots = system.managers[0].virtual_media.get_members()
cd = next(slot for slot in slots if sushy.VirtualMediaType.CD in slot.media_types)
cd.insert_media(image)
system.set_system_boot_options(sushy.BootSource.CD, sushy.BootSourceOverrideEnabled.ONCE)
system.reset_system(sushy.ResetType.ON)
system.refresh()
cd.refresh()
print(system.power_state.value, cd.inserted)
login.close()
