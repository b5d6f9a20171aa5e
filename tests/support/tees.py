from sealbench.tee.vm import vm_tees

VM_TEES = [tee.name for tee in vm_tees()]
