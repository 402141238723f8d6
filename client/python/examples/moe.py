"""Computes a mixture-of-experts layer's output and its weights' gradient in MXFP8."""

import torch

import mxq

EXPERTS, TOKENS, HIDDEN, INNER = 8, 1000, 512, 1024

torch.manual_seed(0)
weights = torch.randn(EXPERTS, INNER, HIDDEN, dtype=torch.bfloat16)
tokens = torch.randn(TOKENS, HIDDEN, dtype=torch.bfloat16)
output_gradient = torch.randn(TOKENS, INNER, dtype=torch.bfloat16)

# Sort the tokens by expert. The last expert gets none, which is fine.
routes = torch.randint(EXPERTS - 1, (TOKENS,))
tokens = tokens[routes.argsort()]
counts = routes.bincount(minlength=EXPERTS)

# The output needs rowwise blocks, and the weights' gradient colwise ones.
w = mxq.quantize(weights, scale_layout="swizzled", groups="leading")
x = mxq.quantize(tokens, direction="both", scale_layout="swizzled", groups=counts)
print("Tokens of each expert:", counts.tolist())
print("Where their scales start:", x.group_offsets("rowwise_scales")[:-1])

output = mxq.matmul(x, w)  # [TOKENS, INNER]

# Gradients span a wider range, which e5m2 holds.
dy = mxq.quantize(output_gradient, element="e5m2", direction="colwise", groups=counts)
weight_gradient = mxq.matmul(dy, x)  # [EXPERTS, INNER, HIDDEN]

# The same, with nothing quantized.
experts = weights.float().requires_grad_()
groups = zip(tokens.float().split(counts.tolist()), experts, strict=True)
exact = torch.cat([group @ expert.T for group, expert in groups])
exact.backward(output_gradient.float())

for name, got, want in ("output", output, exact), ("gradient", weight_gradient, experts.grad):
    print(f"Relative error of the {name}: {(got - want).norm() / want.norm():.2%}")
