--- The functions and layers that have PyTorch's meanings, each beside the Python that must give the same.
---
--- A case is `{ name, inputs, Python expression, Lua function }`. The inputs are "name:kind[sizes]", where the size n is
--- tried as 3 and as 0, and a kind is one of KINDS in spec/support/function_cases.lua. Further fields:
---   layer, module   the same layer in Lua and in Python, which both know as `m`; its parameters count as inputs
---   eager           its shapes depend on the data, so a trace must refuse it
---   nonempty        n cannot be 0
--- After a change, run spec/oracle/functions.py.

local lt = require("lunatensor")

local nn, unpack, KEEP = lt.nn, table.unpack, { keepdim = true }

local function assigned(x, key, value)
  local y = x * 1
  y[key] = value
  return y
end

-- stylua: ignore
local cases = {
  -- Indexing
  { "positions", "x[n,4,5]", "x[:,1], x[:,-1,2], x.transpose(0,1)[2]",
    function(t) return t.x[{ {}, 2 }], t.x[{ {}, -1, 3 }], t.x:transpose(1, 2)[3] end },
  { "ranges and steps", "x[n,4,7]", "x[:,1:3], x[:,:,1:7:2], x[:,2:3,-3:], x[::2], x[:,:,::3]",
    function(t)
      return t.x[{ {}, { 2, 3 } }], t.x[{ {}, {}, { 2, -1, 2 } }], t.x[{ {}, { 3 }, { -3, -1 } }],
        t.x:slice(1, 1, nil, 2), t.x:slice(3, 1, 7, 3)
    end },
  { "ids", "x[4,4,5] i:id[n] j:id[2,n]", "x[i], x[j], x[:,j,1:3], x[1,i], x[i,j], x[i,:,j], x[:,i,j]",
    function(t)
      local x, i, j = t.x, t.i, t.j
      return x[i], x[j], x[{ {}, j, { 2, 3 } }], x[{ 2, i }], x[{ i, j }], x[{ i, {}, j }], x[{ {}, i, j }]
    end },
  { "masks", "x[n,4,2] k:mask[n,4] r:mask[4]", "x[k], x[x>0], x[:,r], x[:,r,1]", eager = true,
    function(t) return t.x[t.k], t.x[t.x:gt(0)], t.x[{ {}, t.r }], t.x[{ {}, t.r, 2 }] end },
  { "assignment", "x[n,4,5] v[5]",
    "put(x,S[:,1],0), put(x,S[:,1:3],v), put(x,S[:,:,::2],v[:3]), put(x,S[:,-1,2],v[0])",
    function(t)
      return assigned(t.x, { {}, 2 }, 0), assigned(t.x, { {}, { 2, 3 } }, t.v),
        assigned(t.x, { {}, {}, { 1, -1, 2 } }, t.v[{ { 1, 3 } }]), assigned(t.x, { {}, -1, 3 }, t.v[1])
    end },
  { "assignment by ids", "x[4,4,5] i:order[n] v[n,5]",
    "put(x,i,7), put(x,S[:,i],v), put(x,S[i,i],v), put(x,S[i,:,i],v[:,:4])",
    function(t)
      return assigned(t.x, t.i, 7), assigned(t.x, { {}, t.i }, t.v), assigned(t.x, { t.i, t.i }, t.v),
        assigned(t.x, { t.i, {}, t.i }, t.v:slice(2, 1, 4))
    end },
  { "one value under a mask", "x[n,4,2] k:mask[n,4] v[2]",
    "put(x,x>0,0), put(x,k,v), (x*1).masked_fill_(k[...,None],-2)",
    function(t)
      return assigned(t.x, t.x:gt(0), 0), assigned(t.x, t.k, t.v), (t.x * 1):masked_fill_(t.k:unsqueeze(3), -2)
    end },
  { "many values under a mask", "x[n,4] y[n,4] k:mask[n,4]", "put(x,k,y[k])", eager = true,
    function(t) return assigned(t.x, t.k, t.y[t.k]) end },

  -- Sorting, counting and finding
  { "sort", "x[n,6]", "*x.sort(), *x.sort(0,descending=True), x.argsort(0), *x.topk(2,largest=False)",
    function(t)
      local results = { t.x:sort() }
      results[3], results[4] = t.x:sort(1, { descending = true })
      results[5], results[6], results[7] = t.x:argsort(1), t.x:topk(2, -1, { largest = false })
      return unpack(results)
    end },
  { "sort with ties and NaN", "i:id[n,9] e:edge[n,9]",
    "i.argsort(stable=True), i.argsort(stable=True,descending=True), *e.sort(stable=True)",
    function(t) return t.i:argsort(), t.i:argsort(-1, { descending = true }), t.e:sort() end },
  { "median", "x[n,6] i:id[n,5] e:edge[n,9]",
    "x.median(1)[0], i.median(1,keepdim=True)[0], e.median(1)[0]",
    function(t) return t.x:median(2), t.i:median(2, KEEP), t.e:median(2) end },
  { "median and quantile of all", "x[n,6]", "x.median(), x.quantile(.3)", nonempty = true,
    function(t) return t.x:median(), t.x:quantile(0.3) end },
  { "quantile", "x[n,2,6]", nonempty = true,
    "x.quantile(T([0,.3,1]),2), x.quantile(T([.5,.8]),0,keepdim=True), "
      .. "*[x.quantile(.35,2,interpolation=i) for i in ('lower','higher','nearest','midpoint')]",
    function(t)
      local results = { t.x:quantile({ 0, 0.3, 1 }, 3), t.x:quantile({ 0.5, 0.8 }, 1, KEEP) }
      for i, name in ipairs({ "lower", "higher", "nearest", "midpoint" }) do
        results[2 + i] = t.x:quantile(0.35, 3, { interpolation = name })
      end
      return unpack(results)
    end },
  { "unique", "i:id[n,4]", "i.unique(), *i.unique(return_inverse=True,return_counts=True)", eager = true,
    function(t) return t.i:unique(), t.i:unique({ return_inverse = true, return_counts = true }) end },
  { "bincount", "i:id[n] w:fixed[n]", "i.bincount(), i.bincount(minlength=7), i.bincount(w,minlength=4).float()",
    eager = true,
    function(t)
      return t.i:bincount(), t.i:bincount({ minlength = 7 }), t.i:bincount({ weights = t.w, minlength = 4 })
    end },
  { "nonzero", "i:id[n,2,3] k:mask[n]", "i.nonzero(), k.nonzero()", eager = true,
    function(t) return t.i:nonzero(), t.k:nonzero() end },
  { "searchsorted", "x:fixed[n,5] v:fixed[n,4] i:id[6]",
    "torch.searchsorted(x.sort()[0],v), torch.searchsorted(i.sort()[0],v), "
      .. "torch.searchsorted(i.sort()[0],i), torch.searchsorted(i.sort()[0],i,right=True)",
    function(t)
      local ids = t.i:sort()
      return t.x:sort():searchsorted(t.v), ids:searchsorted(t.v), ids:searchsorted(t.i),
        ids:searchsorted(t.i, { right = true })
    end },

  -- Writing by index
  { "scatter", "x[n,5] i:order[n,3] s[n,4]", "x.scatter(1,i,s[:,:3]), x.scatter(1,i,2.5), i.scatter(1,i,i*9)",
    function(t) return t.x:scatter(2, t.i, t.s), t.x:scatter(2, t.i, 2.5), t.i:scatter(2, t.i, t.i * 9) end },
  { "scatter_add", "x[4,3] i:id[n,2] s[n,2]",
    "x.scatter_add(0,i,s), torch.ones(4,2,dtype=torch.long).scatter_add(0,i,i)",
    function(t) return t.x:scatter_add(1, t.i, t.s), lt.ones({ 4, 2 }, "int64"):scatter_add(1, t.i, t.i) end },
  { "index_add", "x[2,4,3] i:id[n] s[2,n,3]", "x.index_add(1,i,s), x.index_add(1,i,s,alpha=-2)",
    function(t) return t.x:index_add(2, t.i, t.s), t.x:index_add(2, t.i, t.s, { alpha = -2 }) end },
  { "one_hot", "i:id[n,2]", "F.one_hot(i,5)", function(t) return t.i:one_hot(5) end },
  { "one_hot of unknown width", "i:id[n,2]", "F.one_hot(i)", eager = true, nonempty = true,
    function(t) return t.i:one_hot() end },

  -- Arrangements
  { "flatten", "x[n,2,3]", "x.flatten(), x.flatten(1), x.flatten(0,1), x.sum().flatten()",
    function(t) return t.x:flatten(), t.x:flatten(2), t.x:flatten(1, 2), t.x:sum():flatten() end },
  { "split, chunk and unbind", "x[n,5,2]", "*x.split(2,1), *x.split([1,0,4],1), *x.chunk(4,1), *x.unbind(2)",
    function(t)
      local all = {}
      for _, parts in ipairs({ t.x:split(2, 2), t.x:split({ 1, 0, 4 }, 2), t.x:chunk(4, 2), t.x:unbind(3) }) do
        for _, part in ipairs(parts) do all[#all + 1] = part end
      end
      return unpack(all)
    end },
  { "chunks of the batch", "x[n,2]", "x.chunk(2)", function(t) return unpack(t.x:chunk(2)) end },
  { "flip and roll", "x[n,5]", "x.flip(1), x.flip(0,1), x.roll(2,1), x.roll((-1,7),(0,1)), x.roll(4)",
    function(t) return t.x:flip(2), t.x:flip({ 1, 2 }), t.x:roll(2, 2), t.x:roll({ -1, 7 }, { 1, 2 }), t.x:roll(4) end },
  { "pad", "x[n,3,4] i:id[n,2]",
    "F.pad(x,(1,2)), F.pad(x,(0,1,2,0,1,1),value=-3), F.pad(x,(-1,2,1,-2)), F.pad(i,(1,0),value=9)",
    function(t)
      return t.x:pad({ 1, 2 }), t.x:pad({ 0, 1, 2, 0, 1, 1 }, { value = -3 }), t.x:pad({ -1, 2, 1, -2 }),
        t.i:pad({ 1, 0 }, { value = 9 })
    end },
  { "pad from within", "x[n,1,3,4]", "[F.pad(x,(3,1,0,2),mode=m) for m in ('reflect','replicate','circular')]",
    function(t)
      local function padded(mode) return t.x:pad({ 3, 1, 0, 2 }, { mode = mode }) end
      return padded("reflect"), padded("replicate"), padded("circular")
    end },
  { "tile and repeat_interleave", "x[n,2]",
    "x.tile(2), x.tile(2,1,3), x.repeat_interleave(2,0), x.repeat_interleave(3)",
    function(t) return t.x:tile({ 2 }), t.x:tile({ 2, 1, 3 }), t.x:repeat_interleave(2, 1), t.x:repeat_interleave(3) end },
  { "repeat_interleave by counts", "x[n,2] i:id[n]", "x.repeat_interleave(i,0)", eager = true,
    function(t) return t.x:repeat_interleave(t.i, 1) end },
  { "unfold", "x[n,7,2]", "x.unfold(1,3,2), x.unfold(2,2,1)",
    function(t) return t.x:unfold(2, 3, 2), t.x:unfold(3, 2, 1) end },
  { "tril and triu", "x[2,n,4] k:mask[n,n]", "x.tril(), x.triu(1), x.tril(-1), k.triu()",
    function(t) return t.x:tril(), t.x:triu(1), t.x:tril(-1), t.k:triu() end },
  { "diag", "x[n,4] v[n]", "x.diag(), x.diag(2), x.diag(-1), v.diag(), v.diag(1), v.diag(-2)",
    function(t) return t.x:diag(), t.x:diag(2), t.x:diag(-1), t.v:diag(), t.v:diag(1), t.v:diag(-2) end },

  -- Makers
  { "eye, linspace and the _like makers", "i:id[n,2]",
    "torch.eye(n), torch.eye(2,n,dtype=torch.long), torch.linspace(-1,2.5,n), torch.linspace(3,1,1), "
      .. "torch.linspace(0,1,8), torch.zeros_like(i), torch.ones_like(i,dtype=torch.float), torch.full_like(i,7)",
    function(t)
      local n = t.i:axis(1)
      return lt.eye(n), lt.eye(2, n, "int64"), lt.linspace(-1, 2.5, n), lt.linspace(3, 1, 1), lt.linspace(0, 1, 8),
        lt.zeros_like(t.i), lt.ones_like(t.i, "float32"), lt.full_like(t.i, 7)
    end },

  -- Elementwise functions and reductions
  { "rounding", "x[n,4] i:id[n,3] e:edge[n,9]", "(x*3).round(), x.ceil(), (i-1.5).round(), i.ceil(), e.round(), e.ceil()",
    function(t) return (t.x * 3):round(), t.x:ceil(), (t.i - 1.5):round(), t.i:ceil(), t.e:round(), t.e:ceil() end },
  { "logarithms", "p:chance[n,4]", "p.log1p(), p.expm1(), p.log2(), p.log10(), (p*1e-9).log1p()*1e9, (p*1e-9).expm1()*1e9",
    function(t)
      return t.p:log1p(), t.p:expm1(), t.p:log2(), t.p:log10(), (t.p * 1e-9):log1p() * 1e9, (t.p * 1e-9):expm1() * 1e9
    end },
  { "trigonometry", "p:chance[n,4] x[n,4] y[4]", "p.tan(), p.asin(), p.acos(), x.atan(), x.atan2(y)",
    function(t) return t.p:tan(), t.p:asin(), t.p:acos(), t.x:atan(), t.x:atan2(t.y) end },
  { "hyperbolic functions", "p:chance[n,4] x[n,4]", "x.sinh(), x.cosh(), x.asinh(), (p+1).acosh(), p.atanh()",
    function(t) return t.x:sinh(), t.x:cosh(), t.x:asinh(), (t.p + 1):acosh(), t.p:atanh() end },
  { "values that are not finite", "e:edge[n,9] i:id[n]",
    "e.isnan(), e.isinf(), i.isnan(), i.isinf(), e.nan_to_num(), e.nan_to_num(1,2,3), e.half().nan_to_num()",
    function(t)
      return t.e:isnan(), t.e:isinf(), t.i:isnan(), t.i:isinf(), t.e:nan_to_num(),
        t.e:nan_to_num({ nan = 1, posinf = 2, neginf = 3 }), t.e:to("float16"):nan_to_num()
    end },
  { "prod", "x[n,2,3] i:id[n,3]", "x.prod(), x.prod(0), x.prod(2,keepdim=True), x.prod(2).prod(0), (i+1).prod(1)",
    function(t) return t.x:prod(), t.x:prod(1), t.x:prod(3, KEEP), t.x:prod({ 1, 3 }), (t.i + 1):prod(2) end },
  { "prod with zeros", "x[n,3]", "(x*T([[1,1,1],[0,1,1],[0,0,1]])[:n]).prod(1), (x-x.detach()*T([1,0,0])).prod(1)",
    function(t)
      local kept = lt.tensor({ { 1, 1, 1 }, { 0, 1, 1 }, { 0, 0, 1 } }):slice(1, 1, t.x:axis(1))
      return (t.x * kept):prod(2), (t.x - t.x:detach() * lt.tensor({ 1, 0, 0 })):prod(2)
    end },

  -- Norms and products
  { "norm", "x[n,4]", "x.norm(), (x*0).norm(dim=1), *[x.norm(p,1,keepdim=True) for p in (0,1,3,inf,-inf)]",
    function(t)
      local function norm(p) return t.x:norm(2, { p = p, keepdim = true }) end
      return t.x:norm(), (t.x * 0):norm(2), norm(0), norm(1), norm(3), norm(math.huge), norm(-math.huge)
    end },
  { "normalize and cosine_similarity", "x[n,4] y[4]",
    "F.normalize(x), F.normalize(x,p=1,dim=0), F.normalize(x*0), F.cosine_similarity(x,y), "
      .. "F.cosine_similarity(x[:,None],x,2)",
    function(t)
      return t.x:normalize(), t.x:normalize(1, { p = 1 }), (t.x * 0):normalize(), t.x:cosine_similarity(t.y),
        t.x:unsqueeze(2):cosine_similarity(t.x, 3)
    end },
  { "cdist and outer", "x[2,n,4] y[5,4] v[n]",
    "torch.cdist(x,y), torch.cdist(x,y,p=1), torch.cdist(y,y), v.outer(y[0])",
    function(t) return t.x:cdist(t.y), t.x:cdist(t.y, { p = 1 }), t.y:cdist(t.y), t.v:outer(t.y[1]) end },
  { "einsum of pairs", "a[2,n,4] b[2,4,5] v[4]",
    "E('bij,bjk->bik',a,b), E('bij,bjk->ki',a,b), E('...j,j',a,v), E('j,k->kj',v,v), E('...ij,...jk',a,b[:1])",
    function(t)
      return lt.einsum("bij,bjk->bik", t.a, t.b), lt.einsum("bij, bjk -> ki", { t.a, t.b }), lt.einsum("...j,j", t.a, t.v),
        lt.einsum("j,k->kj", t.v, t.v), lt.einsum("...ij,...jk", t.a, t.b[{ { 1 } }])
    end },
  { "einsum of one and of three", "s[n,2,n] a[n,4] i:id[n,3]",
    "E('iji',s), E('iji->ij',s), E('ba',a), E('ij,kj,k->i',a,a,a[:,0]), E('ij,ik->jk',i,i)",
    function(t)
      return lt.einsum("iji", t.s), lt.einsum("iji->ij", t.s), lt.einsum("ba", t.a),
        lt.einsum("ij,kj,k->i", t.a, t.a, t.a[{ {}, 1 }]), lt.einsum("ij,ik->jk", t.i, t.i)
    end },

  -- Losses
  { "regression losses", "x[n,4] y[n,4]",
    "F.mse_loss(x,y), F.l1_loss(x,y,reduction='sum'), F.huber_loss(x,y), F.huber_loss(x,y,'none',.5)",
    function(t)
      return lt.mse_loss(t.x, t.y), lt.l1_loss(t.x, t.y, { reduction = "sum" }), lt.huber_loss(t.x, t.y),
        lt.huber_loss(t.x, t.y, { reduction = "none", delta = 0.5 })
    end },
  { "kl_div", "x[n,4] p:chance[n,4] k:mask[n,4]",
    "F.kl_div(x,p), F.kl_div(x,p.log(),reduction='batchmean',log_target=True), F.kl_div(x,k*1.,reduction='none')",
    function(t)
      return lt.kl_div(t.x, t.p), lt.kl_div(t.x, t.p:log(), { reduction = "batchmean", log_target = true }),
        lt.kl_div(t.x, t.k:to("float32"), { reduction = "none" })
    end },
  { "binary cross-entropy", "x[n,4] p:chance[n,4] q:chance[n,4] k:mask[n,4] w:fixed[4]",
    "F.binary_cross_entropy(p,q), F.binary_cross_entropy(p,k*1.,w,reduction='none'), "
      .. "F.binary_cross_entropy(k*1.,q.detach(),reduction='none'), F.binary_cross_entropy_with_logits(x*30,q), "
      .. "F.binary_cross_entropy_with_logits(x,k*1.,w,reduction='sum',pos_weight=w*w)",
    function(t)
      return lt.binary_cross_entropy(t.p, t.q), lt.binary_cross_entropy(t.p, t.k, { weight = t.w, reduction = "none" }),
        lt.binary_cross_entropy(t.k:to("float32"), t.q:detach(), { reduction = "none" }),
        lt.binary_cross_entropy_with_logits(t.x * 30, t.q),
        lt.binary_cross_entropy_with_logits(t.x, t.k, { weight = t.w, reduction = "sum", pos_weight = t.w * t.w })
    end },
  { "losses of classes", "x[n,2,4] i:id[n,2] p:chance[n,2,4] w:fixed[4]",
    "[f(x.transpose(1,2),y,reduction='none',**o) for f,y,o in ((F.nll_loss,i,dict(weight=w*w,ignore_index=1)), "
      .. "(F.cross_entropy,i.masked_fill(i==2,-100),dict(weight=w*w,label_smoothing=.2)), "
      .. "(F.cross_entropy,p.transpose(1,2),dict(weight=w*w,label_smoothing=.1)))]",
    function(t)
      local w = t.w * t.w
      return lt.nll_loss(t.x, t.i, { reduction = "none", weight = w, ignore_index = 1 }),
        lt.cross_entropy(t.x, t.i:masked_fill(t.i:eq(2), -100), { reduction = "none", weight = w, label_smoothing = 0.2 }),
        lt.cross_entropy(t.x, t.p, { reduction = "none", weight = w, label_smoothing = 0.1 })
    end },
  { "mean losses of classes", "x[6,4] i:id[6] p:chance[6,4] w:fixed[4]", nonempty = true,
    "F.nll_loss(x,i), F.nll_loss(x,i,w*w), F.cross_entropy(x,i,w*w,ignore_index=0,label_smoothing=.3), "
      .. "F.cross_entropy(x,i,label_smoothing=.1), F.cross_entropy(x,p), F.cross_entropy(x,p,w*w)",
    function(t)
      local w = t.w * t.w
      return lt.nll_loss(t.x, t.i), lt.nll_loss(t.x, t.i, { weight = w }),
        lt.cross_entropy(t.x, t.i, { weight = w, ignore_index = 0, label_smoothing = 0.3 }),
        lt.cross_entropy(t.x, t.i, { label_smoothing = 0.1 }), lt.cross_entropy(t.x, t.p),
        lt.cross_entropy(t.x, t.p, { weight = w })
    end },

  -- Linear algebra. The signs of singular vectors and eigenvectors are arbitrary, so their squares are compared.
  { "svd", "a[n,4,2]", "[y*y for x in (a,a.mT,a[:,:2]) for y in LA.svd(x,False)]",
    function(t)
      local results = {}
      for _, x in ipairs({ t.a, t.a:transpose(2, 3), t.a:slice(2, 1, 2) }) do
        for _, y in ipairs({ lt.linalg.svd(x, { full_matrices = false }) }) do results[#results + 1] = y * y end
      end
      return unpack(results)
    end },
  { "svd with full matrices", "a[4,n]", "(lambda u,s,v: ((u@u.T).detach(), u[:,:n]*s@v, s))(*LA.svd(a))",
    function(t)
      local u, s, vh = lt.linalg.svd(t.a)
      return u:matmul(u:transpose(1, 2)):detach(), (u:slice(2, 1, t.a:axis(2)) * s):matmul(vh), s
    end },
  { "qr", "a[2,4,n]", "*LA.qr(a), *LA.qr(a.mT), *LA.qr(a.detach(),'complete')",
    function(t)
      local results = { lt.linalg.qr(t.a) }
      results[3], results[4] = lt.linalg.qr(t.a:transpose(2, 3))
      results[5], results[6] = lt.linalg.qr(t.a:detach(), { mode = "complete" })
      return unpack(results)
    end },
  { "eigh and cholesky", "a[2,n,5]",
    "*(lambda w,v: (w,v*v))(*LA.eigh(a@a.mT)), LA.cholesky(a@a.mT), LA.cholesky(a@a.mT,upper=True)",
    function(t)
      local square = t.a:matmul(t.a:transpose(2, 3))
      local values, vectors = lt.linalg.eigh(square)
      return values, vectors * vectors, lt.linalg.cholesky(square), lt.linalg.cholesky(square, { upper = true })
    end },
  { "solve", "a[4,n,n] b[n,2] v[4,n]", "[LA.solve(a+3*torch.eye(n),y) for y in (b,v,v[0])]",
    function(t)
      local a = t.a + 3 * lt.eye(t.b:axis(1))
      return lt.linalg.solve(a, t.b), lt.linalg.solve(a, t.v), lt.linalg.solve(a, t.v[1])
    end },
  { "lstsq", "a[n,5,2] b[n,5,3]", "LA.pinv(a)@b, LA.pinv(a.mT)@b[:,:2], LA.pinv(a[...,[0,0,1]])@b",
    function(t)
      local deficient = t.a[{ {}, {}, lt.tensor({ 0, 0, 1 }, "int64") }]
      return lt.linalg.lstsq(t.a, t.b), lt.linalg.lstsq(t.a:transpose(2, 3), t.b:slice(2, 1, 2)),
        lt.linalg.lstsq(deficient, t.b)
    end },
}

local function call(t, m)
  return m(t.x)
end

--- A layer of one input, `x`: its name, its arguments in Python, and then in Lua.
local function layer(name, inputs, python, ...)
  local arguments = { ... }
  local function build()
    return nn[name](unpack(arguments))
  end
  local module = ("nn.%s(%s)"):format(name, python)
  table.insert(cases, { module, inputs, "m(x)", call, layer = build, module = module })
  return cases[#cases]
end

layer("Conv1d", "x[n,3,7]", "3,4,3,stride=2,padding=1", 3, 4, 3, { stride = 2, padding = 1 })
layer("Conv1d", "x[n,4,6]", "4,4,3,padding=2,groups=4,bias=False", 4, 4, 3, { padding = 2, groups = 4, bias = false })
layer("Conv1d", "x[2,40]", "2,1,4,padding='same',dilation=3", 2, 1, 4, { padding = "same", dilation = 3 }).nonempty =
  true
layer("Conv2d", "x[n,2,4,5]", "2,3,3,padding=1", 2, 3, 3, { padding = 1 })
layer("Conv2d", "x[n,4,5,4]", "4,6,(2,3),(2,1),(0,3),(2,1),2", 4, 6, { 2, 3 }, {
  stride = { 2, 1 },
  padding = { 0, 3 },
  dilation = { 2, 1 },
  groups = 2,
})
layer("MaxPool1d", "x[n,2,7]", "3,2,1", 3, { stride = 2, padding = 1 })
layer("MaxPool2d", "x[n,2,4,5]", "2", 2)
layer("MaxPool2d", "x[n,1,4,5]", "(3,2),1,1", { 3, 2 }, { stride = 1, padding = 1 })
layer("AvgPool1d", "x[n,2,7]", "2", 2)
layer("AvgPool2d", "x[n,2,4,5]", "3,(1,2),1", 3, { stride = { 1, 2 }, padding = 1 })
layer("GroupNorm", "x[n,4,2,3]", "2,4", 2, 4)
layer("GroupNorm", "x[n,6]", "2,6,eps=.1,affine=False", 2, 6, { eps = 0.1, affine = false })
layer(
  "BatchNorm1d",
  "x[n,4]",
  "4,affine=False,track_running_stats=False",
  4,
  { affine = false, track_running_stats = false }
)

table.insert(cases, {
  "BatchNorm1d in eval mode",
  "x[n,2,3]",
  "m(x), m.running_mean*1",
  function(t, m)
    return m(t.x), m.running_mean * 1
  end,
  layer = function()
    local m = nn.BatchNorm1d(2)
    m(lt.randn({ 4, 2 }) * 3 + 2)
    return m:eval()
  end,
  module = "nn.BatchNorm1d(2).eval()",
})

--- Gives a layer's case another call than `m(x)`.
local function called(case, python, lua)
  case[3], case[4] = python, lua
  return case
end

called(
  layer("BatchNorm2d", "x[n,2,3,2]", "2,momentum=.3", 2, { momentum = 0.3 }),
  "m(x), m(x*2+1), m.running_mean*1, m.running_var*1, m.num_batches_tracked*1",
  function(t, m)
    return m(t.x), m(t.x * 2 + 1), m.running_mean * 1, m.running_var * 1, m.num_batches_tracked * 1
  end
).nonempty =
  true

called(
  layer("LSTM", "x[n,4,3]", "3,5,batch_first=True", 3, 5, { batch_first = true }),
  "(lambda y,s: (y,*s))(*m(x))",
  function(t, m)
    local y, state = m(t.x)
    return y, state[1], state[2]
  end
)
called(
  layer(
    "LSTM",
    "x[3,n,2] h[4,n,3] c[4,n,3]",
    "2,3,2,bidirectional=True",
    2,
    3,
    { num_layers = 2, bidirectional = true }
  ),
  "(lambda y,s: (y,*s))(*m(x,(h,c)))",
  function(t, m)
    local y, state = m(t.x, { t.h, t.c })
    return y, state[1], state[2]
  end
)
layer("GRU", "x[4,3]", "3,2,bias=False", 3, 2, { bias = false }).nonempty = true
called(
  layer("GRU", "x[3,n,2] h[4,n,3]", "2,3,2,bidirectional=True", 2, 3, { num_layers = 2, bidirectional = true }),
  "m(x,h)",
  function(t, m)
    return m(t.x, t.h)
  end
)

called(
  layer("MultiheadAttention", "x[n,3,4]", "4,2,batch_first=True", 4, 2, { batch_first = true }),
  "m(x,x,x)[0], *(r := m(x,x,x,attn_mask=torch.ones(3,3).bool().triu(1))), r[0]",
  function(t, m)
    local y, weights = m(t.x, t.x, t.x, { is_causal = true, need_weights = true })
    return m(t.x, t.x, t.x), y, weights, m(t.x, t.x, t.x, { is_causal = true })
  end
)
called(
  layer("MultiheadAttention", "x[2,n,4] y[3,n,4] b[2,3] k:order[n,3]", "4,2,bias=False", 4, 2, { bias = false }),
  "m(x,y,y*2,k==1,attn_mask=b)[0], *m(x,y,y,k==0,attn_mask=b.expand(2*n,2,3),average_attn_weights=False), "
    .. "m(x[:,0],y[:,0],y[:,1])[0]",
  function(t, m)
    local masks = t.b:expand({ 2 * t.x:axis(2), 2, 3 })
    local options =
      { key_padding_mask = t.k:eq(0), attn_mask = masks, need_weights = true, average_attn_weights = false }
    local y, weights = m(t.x, t.y, t.y, options)
    return m(t.x, t.y, t.y * 2, { key_padding_mask = t.k:eq(1), attn_mask = t.b }),
      y,
      weights,
      m(t.x[{ {}, 1 }], t.y[{ {}, 1 }], t.y[{ {}, 2 }])
  end
).nonempty =
  true

return cases
