"""For compute-sanitizer: every shape of thread block, on inputs that take each path."""

import torch

from batched_qr import qr
from batched_qr.entry import custom_kernel
from batched_qr.routes import gpu_route

HEIGHTS = 176, 250, 352, 512, 550, 1101, 2040, 3100
for m, n in (20, 19), (50, 64), (100, 130), *((m, 160 + m % 4) for m in HEIGHTS):  # some rows are ragged
    a = torch.randn(2, m, n)
    a[0, :, 32:] *= 0.05  # FP16
    a[0, :, 128:] = 0  # dropped
    a[1, :, 9] = a[1, :, 8]  # a pass that ends early, and a boost
    a[0, :, 1:16:2] = a[0, :, :16:2]  # a panel that is separated
    gpu_route(0, a.shape, True).qr(a.cuda(), 0, min(m, n))
    if m in (176, 1101):
        qr(a.cuda())  # drafts beside V and T
    if m > 384:
        qr(a.cuda(), accuracy="contest")  # in smaller teams
qr(torch.randn(1, 1400, 1100).cuda(), accuracy="contest")  # members leave their team
for n in 29, 64, 100, 161, 1200:  # the C++ caller: padded rows at 100, a border at 161, a team at 1200
    custom_kernel(torch.randn(3, n, n).cuda())
torch.cuda.synchronize()
