local gpu = require "gpu"
local json = require "dkjson"
local nn = require "gpu.nn"
local support = require "spec.support"

if not jit then return pending "examples/gpt.lua reaches PCRE2 through LuaJIT's FFI" end

package.path = "examples/?.lua;" .. package.path
local Tokenizer = require "gpt.tokenizer"
local gpt = require "gpt.model"

-- Only a user has this: openai-community/gpt2, as downloaded.
local REAL = os.getenv "GPT2_FOLDER"

local function write_file(path, text)
  local file = assert(io.open(path, "wb"))
  file:write(text)
  file:close()
end

-- GPT-2's spelling of the bytes of ASCII and of é, with a few merges.
local function tiny_tokenizer()
  local spellings = { "<|endoftext|>", "Ġ", "Ċ", "Ã", "©" }
  local merges = { "b c", "a b", "a a", "Ġ a", "Ã ©", "a Ã©", "a 1", "' s", "Ġ Ġ" }
  for byte = 33, 126 do
    spellings[#spellings + 1] = string.char(byte)
  end
  for _, merge in ipairs(merges) do
    spellings[#spellings + 1] = merge:gsub(" ", "")
  end
  local vocab = {}
  for token, spelling in ipairs(spellings) do
    vocab[spelling] = token - 1
  end
  return { vocab = vocab, merges = merges }, #spellings
end

describe("the GPT example's tokenizer", function()
  local tokenizer = Tokenizer.new((tiny_tokenizer()))
  local function pieces(text)
    local list = assert(tokenizer:encode(text))
    for i, token in ipairs(list) do
      list[i] = tokenizer.pieces[token]
    end
    return list
  end

  it("merges by rank, and then from the left", function()
    assert.same({ "a", "bc" }, pieces "abc")
    assert.same({ "aa", "aa", "a" }, pieces "aaaaa")
    assert.equal(50000, #pieces(("a"):rep(100000)))
  end)

  it("merges only within words, which Unicode's letters belong to", function()
    assert.same({ "aé", "'s", "  ", " a", "1", "\n" }, pieces "aé's   a1\n")
    assert.same({ "a", "  ", "<|endoftext|>", "a" }, pieces "a  <|endoftext|>a")
  end)
end)

support.each_device("the GPT example", function(device)
  local function attempt(...)
    local words =
      { support.interpreter, "examples/gpt.lua", "--useDevice", device.uuid or "cpu", ... }
    for i, word in ipairs(words) do
      words[i] = support.quote(word)
    end
    return support.shell(table.concat(words, " "))
  end

  local function run(...)
    local output, status = attempt(...)
    assert.equal(0, status, output)
    return output
  end

  local function refuses(cause, ...)
    local output, status = attempt(...)
    assert.equal(1, status)
    assert.matches(cause, output, 1, true)
  end

  local function tiny_model(vocabulary)
    gpu.manualSeed(1)
    local config = { n_positions = 16, n_embd = 16, n_head = 2, n_layer = 2 }
    config.vocab_size = vocabulary
    return gpt.new(config)
  end

  it("gives the same logits with a cache", function()
    local model, cache = tiny_model(50), { length = gpu.zeros(1, { dtype = "int64" }) }
    local tokens = gpu.empty(2, 9, { dtype = "int64" }):random(1, 50)
    local whole = gpt.forward(model, tokens)
    for _, range in ipairs { { 1, 5 }, { 6, 6 }, { 7, 9 } } do
      local logits = gpt.forward(model, tokens[{ {}, range }], cache)
      support.same(whole:narrow(2, range[2], 1), logits, 1e-6)
    end
  end)

  it("learns a text however it was saved, resumes to the same result, and writes", function()
    local folder, line = support.scratch_folder(finally), "jumping foxes\n"
    write_file(folder .. "/plain.txt", line:rep(20))
    write_file(folder .. "/windows.txt", "\239\187\191" .. line:rep(20):gsub("\n", "\r\n"))
    local function train(text, checkpoint, ...)
      return run(
        "train",
        folder .. text,
        "--checkpoint=" .. folder .. checkpoint,
        "--steps=80",
        "--rate=0.02",
        "--batch=8",
        "--length=8",
        "--layers=1",
        "--width=32",
        ...
      ):match "loss %S+ on"
    end
    local whole = assert(train("/plain.txt", "/whole.t7"))
    assert.not_equal(whole, train("/windows.txt", "/parts.t7", "--stopAfter=7"))
    assert.equal(whole, train("/windows.txt", "/parts.t7"))
    local checkpoint = "--checkpoint=" .. folder .. "/parts.t7"
    assert.equal(
      line:rep(2) .. "\n",
      run("write", "jumpi", checkpoint, "--tokens=23", "--temperature=0")
    )
    refuses("other settings", "train", folder .. "/plain.txt", checkpoint)
  end)

  it("loads, tunes and writes with a folder in Hugging Face's layout", function()
    local folder, bpe, vocabulary = support.scratch_folder(finally), tiny_tokenizer()
    local model, state = tiny_model(vocabulary), { ["h.0.attn.bias"] = gpu.ones(1, 1, 16, 16) }
    for name, tensor in pairs(nn.state(model)) do
      state[name] = name:find "c_%a+%.weight" and tensor:t() or tensor
    end
    gpu.save(folder .. "/model.safetensors", state)
    write_file(folder .. "/config.json", json.encode(model.config))
    write_file(
      folder .. "/tokenizer.json",
      json.encode { model = bpe, pre_tokenizer = { type = "ByteLevel" } }
    )
    write_file(folder .. "/text.txt", ("aé ab<|endoftext|>"):rep(20))

    local loaded, tokens = gpt.new(model.config), gpu.tensor({ { 3, 1, 4 } }, { dtype = "int64" })
    nn.load(loaded, require("gpt.pretrained").state(folder))
    support.same(gpt.forward(model, tokens), gpt.forward(loaded, tokens))

    local checkpoint = "--checkpoint=" .. folder .. "/tuned.t7"
    run(
      "tune",
      folder,
      folder .. "/text.txt",
      checkpoint,
      "--length=8",
      "--steps=60",
      "--rate=0.02",
      "--bfloat16"
    )
    assert.equal("aé ab\n", run("write", "aé", "--model", folder, checkpoint, "--top=1"))
    refuses("Give the --model", "write", checkpoint)
    write_file(folder .. "/config.json", '{"activation_function": "relu"}')
    refuses("activation_function = relu", "write", "--model", folder)
  end)

  if device.kind == "cpu" then
    it("names what is wrong with a text", function()
      local path = support.scratch_folder(finally) .. "/text.txt"
      for text, cause in pairs {
        ["a\nb\233c"] = "not UTF-8, in line 2",
        ["a\0b\0"] = "UTF-16",
        ab = "has 2 tokens",
      } do
        write_file(path, text)
        refuses(cause, "train", path, "--checkpoint", path .. ".t7")
      end
    end)
  end

  it("continues a prompt as transformers does with the real GPT-2", function()
    if not REAL then return pending "GPT2_FOLDER is not set" end
    local prompt = "Alan Turing theorized that computers would one day become"
    assert.equal(
      prompt .. " the most powerful machines on the planet.\n",
      run("write", prompt, "--model", REAL, "--temperature=0", "--tokens=8")
    )
  end)
end)
