-- luacheck: no max line length
-- Each line is run on Torch7's CPU tensors and on CUDA tensors, with:
--   T, L, B   the constructors for floats, longs and bytes;  S  the storage's;  Z  torch.LongStorage
--   a = T{{1,-2,3},{4,5,-6}}   b = T{{2,4,8},{1,3,5}}   m = T{{1,2},{3,4},{5,6}}   v = T{3,1,2}
return [==[
return T():dim(), T(0):dim(), T{}:dim(), T(2, 3):size(), T(Z{4, 1}):stride(), T(2, 0, 3):size()
return T(Z{2, 3}, Z{1, 2}):stride(), T(Z{2, 3}, Z{0, 1}):storage():size()
return T(S{1, 2, 3, 4}), T(S{1, 2, 3, 4, 5}, 2, Z{2, 2}), T(S{1, 2, 3, 4}, 1, Z{2, 2}, Z{1, 2})
return T(a:storage(), 2, 2, 3), T(a:storage(), 1, 2, 3, 2), T(a:storage(), 1, Z{3, 2}, Z{-1, -1})
T(a):zero() return a
local s = S(2) T():set(s, 2, Z{4}) return s:size()
return #a, a:size(2), a:stride(), a:nElement(), a:numel(), a:nDimension(), a:elementSize()
return a:isSize(Z{2, 3}), a:isSize(Z{3, 2}), a:isSameSizeAs(b), a:isSetTo(T(a)), a:isSetTo(b)
return T():storage() == nil, a:set():storage() == nil, a:dim(), b[2]:storageOffset()
return a:resize(4), b:resize(Z{3, 2}), m:resize(0):dim(), v:resizeAs(T()):dim()
return a:resize(Z{3, 2}, Z{1, 3}), T():resize(Z{2, 2}, Z{0, 4}):storage():size()
return a:narrow(2, 1, 1.5), a:sub(1, 1.5), a:select(1, 2.5), a:view(3.5, 2), T():zeros(2.5), (v:topk(1.5))
v[1.5] = 0 return v, a[1.5], a[{{1, 1.5}, 2.5}], T(2.5):size(), T(0.5):dim(), b:resize(3.5)
return a:t():contiguous():stride(), a:t():clone():stride()
return a:add(1) == a, a == b, a:contiguous() == a, rawequal(torch.add(b, a, a), b)
return torch.pointer(a:storage()) == torch.pointer(a[2]:storage()), a:storage() == b:storage()
return torch.isTensor(a), torch.isStorage(a:storage()), type(a), torch.isTypeOf(a, T)
return a[2], a[-1][1], a[{1, 2}], a[{{}, {2, 3}}], a[Z{2, 1}], a[a:gt(2)], a[a:gt(9)]
a[1] = 7 b[2] = v m[{{}, 1}] = v v[3] = 0 return a, b, m, v
a[1] = torch.FloatTensor{7, 8, 9} b[{{}, {1}}] = torch.LongTensor{0, 0} return a, b
a[a:lt(0)] = 0 b[b:gt(4)] = v m[Z{1, 2}] = 9 return a, b, m
return a:view(-1), a:view(Z{3, 2}), a:viewAs(m), T():view(a, 6), torch.view(a, 3, 2)
return v:view(1, 3):expand(2, 3), T():expandAs(v:view(1, 3), a), torch.expand(v:view(3, 1), Z{3, 2})
return v:repeatTensor(2, 2), T():repeatTensor(a, Z{1, 2}), a:permute(2, 1), a:unfold(2, 2, 1)
return a:split(2, 2), a:chunk(2), torch.split({}, m, 2, 1), a:sub(1, 1), a:narrow(2, 2, 1):squeeze()
return torch.reshape(a, 3, 2), T():reshape(a, Z{6}), T{{5}}:squeeze(), a:totable()
return a + b, a - 1, 2 - a, -a, a * m, a * v, v * v, 2 * a, a / 2, b % 3
local c, r = v:view(3, 1), b[{{1}}] return a:clone():add(m), a + m, torch.cmul(c, r), c - v, v + c, v + r, c:lt(v)
local c = v:view(3, 1) return torch.addcmul(a, m, m), a:dist(m), a[m:gt(2)], a:clone():map(m, math.max)
a:select(2, 1):sum(b, 2) m[1]:ones(3) b[1]:sub(1, 1):diag(T{7, 8}) return a, m, b
return torch.cat(v, a, b), v, T():cat(a, b, 1)
local x = L{{5, 9}, {8, 3}} return torch.add(x, x:max(2)), x
return torch.add(a, 2, b), torch.cmul(a, b), torch.exp(v), torch.pow(2, v), torch.cmax(a, 0)
return T():add(a, b), T():mul(a, 2), T():sqrt(b), T():clamp(a, 0, 2), T():abs(a), T():cdiv(a, b)
return torch.mm(a, m), torch.mv(a, v), torch.ger(v, v), torch.dot(a, b), torch.mm(T(2, 2), a, m)
return T(2, 2):addmm(0, 1, a, m), torch.addmv(T{1, 1}, 2, a, v), torch.bmm(a:view(1, 2, 3), m:view(1, 3, 2))
return a:sum(), torch.sum(a, 1), T():sum(a, 2), a:mean(), a:std(), a:var(1), a:prod(2), torch.cumsum(a, 2)
return a:norm(), a:norm(1, 2), torch.dist(a, b), T():mean(a, 1), a:cumprod(1)
return torch.max(a), torch.max(a, 2)
local x, i = T(), L() local y, j = torch.min(x, i, a, 1) return x, i, rawequal(x, y), rawequal(i, j)
return torch.sort(a, 2, true)
return v:topk(2, 1, true, true)
return a:gt(b), torch.le(a, 1), T():ge(a, b), a:gt(0):sum(), a:ne(a):any(), a:eq(a):all()
return a:gt(0):sum(2):long(), L{{1, 2}}:sum(2), L{7, -7} / 2, L{7, -7}:fmod(2), L{7, -7} % 2
return a:equal(a:clone()), a:equal(b), a:gt(0):nonzero(), a:gt(9):nonzero()
v:index(a, 1, L{1}) return v, a:index(2, L{3, 1}), a:index(1, torch.LongTensor{2})
a:indexFill(2, torch.LongTensor{1}, 0) b:indexAdd(1, L{1, 1}, a) m:indexCopy(2, L{2}, v:view(3, 1)) return a, b, m
return a:gather(2, L{{3}, {1}}), torch.gather(T(1, 3), a, 1, L{{2, 1, 2}}), b:scatter(2, L{{3}, {1}}, 0)
a:maskedFill(torch.ByteTensor{1, 0, 0, 0, 0, 1}, 9) v:maskedSelect(b, b:gt(4)) return a, v
a[a:gt(0)] = b return a, b:maskedCopy(b:gt(4), m), torch.clamp(v, 3, 1), T(1, 3):zero():scatter(2, L{{2}}, v:view(1, 3))
return torch.cat(a, b, 1), torch.cat({a, b, a}), a:cat(b), torch.cat(T(), {v, v}, 1)
return T():zeros(2), torch.ones(T(), Z{1, 2}), T():range(1, 3), T():range(0, 0.3, 0.1), torch.eye(T(), 2), T():linspace(0, 1, 3)
return a:apply(function(x) return x * x end), b:map(a, function(x, y) return x + y end)
return torch.diag(v), torch.tril(m), a:triu(), torch.trace(a * m), torch.cross(v, b[1]), a:renorm(2, 1, 4)
return a:median(2)
return T{1, 2, 2}:mode(), torch.multinomial(T{0, 1, 0}, 2, true), T():randperm(4):sum()
return torch.conv2(m, T{{1, 2}}), (torch.symeig(a * a:t()))
return a:kthvalue(2)
return torch.inverse(a * m), torch.histc(b, 2), (torch.gesv(T{{1}, {2}}, a * m))
local r = T() return rawequal(torch.inverse(r, a * m), r), r
return a:float(), a:double(), b:long(), b:int(), b:short(), b:char(), b:byte(), a:half():float()
return torch.DoubleTensor(3, 2):t():copy(a), T(3, 2):t():copy(torch.IntTensor{1, 2, 3, 4, 5, 6})
return L(3):copy(v), T(3):copy(B{1, 2, 3}), v:typeAs(L()), T():copy(torch.Tensor()), T():float()
local s = S{1, 2, 3} s[2] = 9 return #s, s[2], s:totable(), s:elementSize(), s:fill(4)
local s = S{1, 2, 3} return s:resize(5):size(), s:resize(2):totable(), T(s), S():size()
return S(2):copy(torch.LongStorage{4, 5}), torch.IntStorage(3):copy(v:storage()), S(3):copy(v:storage())
return (tostring(a):gsub("Cuda", "Float")), (tostring(T()):gsub("Cuda", "Float"))
return (tostring(v:storage()):gsub("Cuda", "Float"))
return T{0/0, -2, 0, 3}:sign(), torch.sign(T{0/0}), T():sign(T{0/0, 1})
local n = T{0/0, 1, 5} return torch.cmax(n, 2), n:clone():cmin(v), v:clone():cmax(n), T():cmin(n, 2), v:cmax(n, v), n
return T():eye(2.5), a:tril(0.5), L():range(1.5, 3.5), (v:kthvalue(0.9 * 3))
return T{1, 2, 0/0}:median()
return torch.median(T{{0/0, 1, 2}, {3, 0/0, 1}, {5, 4, 6}}, 2)
return B{7, 254}:fmod(-3), B{7, 254}:remainder(-3), B{7, 254}:div(-3), B{7}:add(-1.5), B{7}:mul(258.9)
return L{7, -7}:add(1.9), L{7, -7}:csub(-1.9), L{7, -7}:div(2.5), L{7}:add(2.9, L{2}), L{7} * 2.5, 9.5 - L{7}, L{7} - 2.5
return L{1, 2}:eq(1.5), L{2, 3}:lt(2.5), B{0, 1}:eq(256), torch.ge(L{-2, -3}, -2.5), B{1, 9}:clamp(2.5, 260), L{1, 9}:cmax(2.5)
return B(2):fill(-1), L(2):fill(-2.7), B{300, 2.5, -1}, L{{1.9}, {-1.9}}, B(1):fill(0/0), B{1}:apply(function() return 257.5 end)
local x, s = B{1, 2, 3}, B(2):storage() x[1] = 257.5 x[x:eq(2)] = -2 x:indexFill(1, L{3}, 4.5) s:fill(-1)[2] = 2.5 return x, s
return L{1, 2}:addcmul(2.5, L{3, 4}, L{5, 6}), L{1, 2}:addcdiv(2.5, L{6, 8}, L{3, 2}), L{1, 2}:scatter(1, L{2}, 7.5), L{6, 9}:cdiv(L{2, -4})
return a:indexAdd(1, L{1}, v:view(1, 3)), b:indexCopy(1, L{1}, v:view(1, 3)), m:indexFill(1, L{2}, 7), a, b, m
]==]
