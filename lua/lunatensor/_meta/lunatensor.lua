---@meta
--- For editors: the names that are loaded on first use. `make reference` writes this file.

---@class lunatensor
local lt = {}
lt.arange = require("lunatensor.tensor.ops.create").arange
lt.attention = require("lunatensor.tensor.ops.attention").attention
lt.cat = require("lunatensor.tensor.ops.join").cat
lt.compile = require("lunatensor.graph.compile").new
lt.cross_entropy = require("lunatensor.tensor.ops.cross_entropy").cross_entropy
lt.dataset = require("lunatensor.data.dataset").new
lt.estimate = require("lunatensor.loading.estimate")
lt.from_bytes = require("lunatensor.tensor.memory").from_bytes
lt.full = require("lunatensor.tensor.ops.create").full
lt.info = require("lunatensor.util.runtime").info
lt.input = require("lunatensor.graph.record").input
lt.is_tensor = require("lunatensor.tensor.class").is
lt.job = require("lunatensor.util.jobs").new
lt.load = require("lunatensor.loading.load").load
lt.load_graph = require("lunatensor.graph.load")
lt.memory = require("lunatensor.util.runtime").memory
lt.new = require("lunatensor.loading.load").new
lt.nn = require("lunatensor.nn")
lt.ones = require("lunatensor.tensor.ops.create").ones
lt.optim = require("lunatensor.train.optim").public
lt.passes = require("lunatensor.graph.passes")
lt.profile = require("lunatensor.tensor.profile")
lt.rand = require("lunatensor.tensor.ops.random").rand
lt.randn = require("lunatensor.tensor.ops.random").randn
lt.safetensors = require("lunatensor.io.safetensors").public
lt.seed = require("lunatensor.tensor.ops.random").seed
lt.set_memory_limit = require("lunatensor.util.runtime").set_memory_limit
lt.set_threads = require("lunatensor.util.runtime").set_threads
lt.size = require("lunatensor.tensor.sizes.size").new
lt.stack = require("lunatensor.tensor.ops.join").stack
lt.state = require("lunatensor.parallel.state").public
lt.sweep = require("lunatensor.train.sweep")
lt.tensor = require("lunatensor.tensor.memory").tensor
lt.tensorizer = require("lunatensor.text.tensorizer").load
lt.tokenizer = require("lunatensor.text.tokenizer").load
lt.trace = require("lunatensor.graph").trace
lt.trainer = require("lunatensor.train.trainer")
lt.value_and_grad = require("lunatensor.tensor.autograd.gradients").value_and_grad
lt.where = require("lunatensor.tensor.ops.arithmetic").where
lt.zeros = require("lunatensor.tensor.ops.create").zeros

---@class lt.Model
local Model = {}
Model.answer = require("lunatensor.tasks.answer")
Model.chat = require("lunatensor.generation.chat")
Model.classify = require("lunatensor.tasks.classify").classify
Model.embed = require("lunatensor.tasks.embed")
Model.fill_mask = require("lunatensor.tasks.fill_mask")
Model.generate = require("lunatensor.generation").generate
Model.perplexity = require("lunatensor.tasks.perplexity")
Model.rerank = require("lunatensor.tasks.classify").rerank
Model.save = require("lunatensor.loading.save").save
Model.stream = require("lunatensor.generation").stream
Model.tag = require("lunatensor.tasks.tag")

---@class lt.Module
local Module = {}
Module.add_adapter = require("lunatensor.nn.adapters").add_adapter
Module.list_adapters = require("lunatensor.nn.adapters").list_adapters
Module.load_adapter = require("lunatensor.nn.adapters.peft").load_adapter
Module.merge_adapter = require("lunatensor.nn.adapters").merge_adapter
Module.remove_adapter = require("lunatensor.nn.adapters").remove_adapter
Module.save_adapter = require("lunatensor.nn.adapters.peft").save_adapter
Module.shard = require("lunatensor.parallel.shard").shard
Module.shard_plan = require("lunatensor.parallel.shard").shard_plan
Module.unshard = require("lunatensor.parallel.shard").unshard
Module.use_adapter = require("lunatensor.nn.adapters").use_adapter
