"""Stand-ins for hosts with a TEE. Their guests are real and emulated; all that is confidential is faked.

host.py lays a host out, runner.py runs sealbench against it, qemu.py is its QEMU and relay.py its guests'
hardware. cloud.py is the hardware of a host that is itself a confidential VM.
amd.py and intel.py sign under roots that are made anew for each host, which sealbench never trusts.
"""
