-- The functions that accept tracked tensors, besides those with a rule of their own name. Any other
-- raises an error that says it has no gradient.
return {
  -- These reach a rule under another name, or are built from those that do.
  differentiable = [[
    cmul cdiv cpow cfmod mod cmod cremainder clshift crshift zero
    __add __sub __mul __div __mod __pow __unm __index __newindex
    clone contiguous reshape to cpu cuda typeAs float double half copyEach cat stack
    mm mv bmm addmm addmv addr baddbmm addbmm
    min max dist dot trace topk kthvalue median mode indexFill
    diag repeatTensor flatten full einsum
  ]],
  -- A view's gradient is the same view of its storage's.
  views = [[
    narrow select sub transpose t unfold view viewAs expand expandAs permute squeeze unsqueeze
    resize resizeAs set storage new split chunk
  ]],
  -- What these give is a constant: whole or random numbers, a description
  -- or values that the user asks for.
  constant = [[
    lt le gt ge eq ne all any equal nonzero argmin argmax histc multinomial long int byte
    uniform normal logNormal bernoulli exponential cauchy geometric random
    cbitand cbitor cbitxor bitand bitor bitxor
    isnan isinf isfinite zerosLike onesLike detach item totable bytes
    dtype device dim nDimension nElement numel elementSize size stride __len storageOffset storageId
    isContiguous isSameSizeAs isSize isSetTo isPinned matmulKernel
  ]],
  internal = [[
    matchArguments conform addParameter addResult saveValue
  ]],
}
