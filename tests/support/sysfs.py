"""A made-up sysfs with AMD and Intel cards, and the text of their drivers' fdinfo."""

import struct

from support import GIB


def write(folder, files):
    for name, value in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())


class Sysfs:
    """Laid out as the kernel does it, with links from class/drm into devices."""

    def __init__(self, root):
        self.root = root
        self._kfd_nodes = 0
        self._add_kfd_node(0, 0, 0)  # A CPU.

    def amd(self, number=0, address=None, partitions=1, **files):
        """Its nodes are card8N and renderD(128+8N), and KFD calls partition P 1000*(N+1)+P."""
        address = address or f"0000:{number + 3:02x}:00.0"
        usual = {"gpu_busy_percent": 80, "mem_info_vram_total": 64 * GIB}
        usual |= {"mem_info_vram_used": 20 * GIB, "device": "0x74a1"}
        usual |= {"hwmon/hwmon4/temp2_input": 61500, "hwmon/hwmon4/temp2_label": "junction"}
        usual |= {"hwmon/hwmon4/power1_average": 231_000_000}
        folder = self._card(8 * number, address, "amdgpu", "0x1002", usual | files)
        for place in range(partitions):
            minor, location = 8 * number + place, int(address[5:7], 16) << 8 | place
            self._add_kfd_node(1000 * (number + 1) + place, location, 128 + minor)
            if place:
                self._nodes(self.root / f"devices/platform/amdgpu_xcp_{minor - 1}", minor)
        return folder

    def intel(self, number=1, address="0000:4d:00.0", driver="xe", **files):
        """Its nodes are cardN and renderD(128+N)."""
        usual = {"hwmon/hwmon2/name": driver, "hwmon/hwmon2/energy1_input": 5_000_000}
        return self._card(number, address, driver, "0x8086", usual | files)

    def rocm(self, pid, vram, queues=()):
        """`vram` has its bytes, and `queues` the cards of its queues, by KFD's IDs."""
        files = {f"vram_{gpu_id}": size for gpu_id, size in vram.items()}
        files |= {f"queues/{number}/gpuid": gpu_id for number, gpu_id in enumerate(queues)}
        write(self.root / f"class/kfd/kfd/proc/{pid}", files)

    def _card(self, minor, address, driver, vendor, files):
        folder = self.root / "devices/pci0000:00" / address
        event = f"DRIVER={driver}\nPCI_SLOT_NAME={address}"
        files = {"uevent": event, "vendor": vendor, "power/runtime_status": "active"} | files
        write(folder, {name: value for name, value in files.items() if value is not None})
        self._nodes(folder, minor)
        return folder

    def _nodes(self, folder, minor):
        (self.root / "class/drm").mkdir(parents=True, exist_ok=True)
        for name in (f"card{minor}", f"card{minor}-DP-1", f"renderD{128 + minor}"):
            (folder / "drm" / name).mkdir(parents=True)
            (folder / "drm" / name / "device").symlink_to(folder)
            (self.root / "class/drm" / name).symlink_to(folder / "drm" / name)

    def _add_kfd_node(self, gpu_id, location, minor):
        lines = f"simd_per_cu 4\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}"
        folder = self.root / f"class/kfd/kfd/topology/nodes/{self._kfd_nodes}"
        write(folder, {"gpu_id": gpu_id, "properties": lines})
        self._kfd_nodes += 1


def fdinfo(driver, client, address, lines):
    common = {"driver": driver, "client-id": client, "pdev": address}
    return "".join(f"drm-{key}:\t{value}\n" for key, value in (common | lines).items())


def amdgpu(client, mib, address="0000:03:00.0", **seconds):
    lines = {"memory-vram": f"{int(mib * 1024)} KiB", "memory-gtt": "2048 KiB"}
    lines |= {f"engine-{name}": f"{int(time * 1e9)} ns" for name, time in seconds.items()}
    return fdinfo("amdgpu", client, address, lines)


def i915(client, mib, address="0000:4d:00.0", **seconds):
    lines = {"total-local0": "9999 MiB", "resident-local0": f"{mib} MiB"}
    lines |= {"resident-system0": "8 MiB", "engine-capacity-video": 2}
    for name, time in ({"render": 0, "video": 0} | seconds).items():
        lines[f"engine-{name}"] = f"{int(time * 1e9)} ns"
    return fdinfo("i915", client, address, lines)


def xe(client, mib, ticks, address="0000:4d:00.0", **cycles):
    lines = {"total-vram0": "9999 MiB", "resident-vram0": f"{mib} MiB", "resident-gtt": "192 KiB"}
    for name, count in ({"rcs": 0, "ccs": 0} | cycles).items():
        lines |= {f"cycles-{name}": count, f"total-cycles-{name}": ticks}
    return fdinfo("xe", client, address, lines | {"engine-capacity-ccs": 4})


def gpu_metrics(revision, energy, hotspot=70, busy=40, watts=300):
    """Packed in the order of the kernel's structs, whose fields are naturally aligned."""
    if revision <= 3:
        body = struct.pack("@4x6H3HHQ", 1, hotspot, 2, 3, 4, 5, busy, 6, 7, watts, energy)
    else:
        between = {4: "8x", 5: "8x64x", 6: "", 7: "8x", 8: "8x", 9: ""}[revision]
        body = struct.pack(f"@4x3HH2H{between}Q", hotspot, 1, 2, watts, busy, 3, energy)
    return struct.pack("<HBB", len(body), 1, revision) + body[4:]
