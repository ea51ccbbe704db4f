"""Hold memory on the first visible card, and keep it busy for a fraction of the time.

It calls the driver's own library, which compiles the kernel below. It prints one line, `ready` or
why it cannot start, and ends when its standard input closes.
"""

import ctypes
import random
import select
import sys
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

# It spins for a million clock cycles, which is about half a millisecond.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin()
{
    .reg .pred %early;
    .reg .u64 %end, %now;
    mov.u64 %end, %clock64;
    add.u64 %end, %end, 1000000;
AGAIN:
    mov.u64 %now, %clock64;
    setp.lt.u64 %early, %now, %end;
    @%early bra AGAIN;
    ret;
}
"""


class _Card:
    def __init__(self, mib: int) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        device, context, module, self._kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", byref(c_uint64()), c_size_t(mib << 20))
        self._call("cuModuleLoadData", byref(module), KERNEL)
        self._call("cuModuleGetFunction", byref(self._kernel), module, b"spin")

    def spin(self) -> None:
        grid, block = (256, 1, 1), (128, 1, 1)
        self._call("cuLaunchKernel", self._kernel, *grid, *block, 0, None, None, None)
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._cuda, function)(*arguments):
            name = c_char_p()
            self._cuda.cuGetErrorName(status, byref(name))
            raise OSError(f"{function} gave {(name.value or b'error').decode()} ({status})")


def main(mib: int, duty: float) -> None:
    try:
        card = _Card(mib)
        card.spin()
    except (OSError, AttributeError) as error:
        print(error)
        return
    print("ready", flush=True)
    while True:
        # A fixed period would beat against the driver's sampling.
        period, start = random.uniform(0.01, 0.12), time.monotonic()
        while time.monotonic() - start < period * duty:
            card.spin()
        if select.select([sys.stdin], [], [], period * (1 - duty))[0]:
            return


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
