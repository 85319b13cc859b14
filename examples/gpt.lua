-- Trains a GPT on a text file, fine-tunes a published GPT-2, and continues a prompt with either.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local Tokenizer = require "gpt.tokenizer"
local cause = require "gpu.cause"
local generate = require "gpt.generate"
local gpt = require "gpt.model"
local gpu = require "gpu"
local nn = require "gpu.nn"
local pretrained = require "gpt.pretrained"
local train = require "gpt.train"
local training = require "training"

local parser = require "argparse"("gpt.lua", "Trains a GPT into gpt.t7, or writes with one.")
local FOLDER = "A GPT-2's folder, with config.json, tokenizer.json and model.safetensors."

local function add_training(command, defaults)
  command:argument("text", "A text file in UTF-8.")
  training.add_options(command, defaults)
  command:option("--steps", "Steps in all.", tostring(defaults.steps), training.count)
  command:option("--length", "Tokens in an example.", "128", training.count)
  command:option("--saveEvery", "Steps between reports and checkpoints.", "500", training.count)
  command:option("--stopAfter", "Stop after this step, to resume later.", nil, training.count)
  command:flag("--bfloat16", "Multiply in bfloat16, which is faster on recent GPUs.")
  return command
end

local function temperature(text)
  local number = tonumber(text)
  if number and number >= 0 and number < math.huge then return number end
  return nil, ("expected a number from 0 up, not '%s'"):format(text)
end

local fresh = parser:command("train", "Train a new model, whose tokens are bytes.")
add_training(fresh, { steps = 2000, batch = 16, rate = 2e-3 })
fresh:option("--layers", "Blocks.", "4", training.count)
fresh:option("--width", "Numbers for each token.", "128", training.count)
fresh:option("--heads", "Attention heads.", "4", training.count)

local tune = parser:command("tune", "Fine-tune a GPT-2.")
tune:argument("model", FOLDER)
add_training(tune, { steps = 200, batch = 4, rate = 1e-4 })

local write = parser:command("write", "Continue a prompt.")
write:argument("prompt", "The start of the text.", "")
write:option("--model", FOLDER .. " A checkpoint from `tune` needs it too.")
write:option("--checkpoint", "A file from `train` or `tune`; without --model, gpt.t7.")
write:option("--tokens", "The most tokens to write.", "200", training.count)
write:option("--temperature", "How freely to choose; 0 takes the likeliest.", "0.8", temperature)
write:option("--top", "Choose among so many of the likeliest.", "40", training.count)
write:option("--seed", "The random seed.", "1", training.count)

parser:option("--useDevice", 'A GPU\'s number, "auto", "rank" or "cpu".', "rank")
local options = parser:parse()
if not (options.write and options.model) then
  options.checkpoint = options.checkpoint or "gpt.t7"
end

-- A checkpoint's settings begin with this, so that `write` can build the model again.
local SHAPE = "gpt.lua, %s tokens, context %s, layers %s, width %s, heads %s"

---@param config gpt.Config
---@return string
local function describe(config)
  return SHAPE:format(
    config.vocab_size,
    config.n_positions,
    config.n_layer,
    config.n_embd,
    config.n_head
  )
end

---@return gpt.Config
local function config_of(vocabulary, context, layers, width, heads)
  if width % heads ~= 0 then parser:error "--width must be a multiple of --heads" end
  return {
    vocab_size = tonumber(vocabulary),
    n_positions = tonumber(context),
    n_layer = tonumber(layers),
    n_embd = tonumber(width),
    n_head = tonumber(heads),
  }
end

---@param tokenizer gpt.Tokenizer
---@param text string
---@param name string
---@return integer[]
local function encode(tokenizer, text, name)
  local tokens, complaint = tokenizer:encode((text:gsub("^\239\187\191", ""):gsub("\r\n?", "\n")))
  return tokens or error(name .. " " .. complaint, 0)
end

local function run_training(tokenizer)
  local file = assert(io.open(options.text, "rb"))
  local text, problem = file:read "*a"
  file:close()
  if not text then error(options.text .. ": " .. problem, 0) end
  local tokens = encode(tokenizer, text, options.text)
  if #tokens <= options.length then
    parser:error(("%s has %d tokens, but needs more than --length"):format(options.text, #tokens))
  end
  local config = options.model and pretrained.config(options.model)
    or config_of(#tokenizer.pieces, options.length, options.layers, options.width, options.heads)
  if options.length > config.n_positions then
    parser:error(("--length must be at most this model's %d"):format(config.n_positions))
  end
  local model = gpt.new(config)
  if options.model then nn.load(model, pretrained.state(options.model)) end
  train(parser, options, model, describe(config), gpu.tensor(tokens, { dtype = "int64" }))
end

---@return gpt.Config, table<string, gpu.Tensor> state
local function read_weights(tokenizer)
  if not options.checkpoint then
    return pretrained.config(options.model), pretrained.state(options.model)
  end
  local saved = gpu.load(options.checkpoint, { device = "cpu" })
  local settings = type(saved) == "table" and tostring(saved.settings) or ""
  local sizes = { settings:match((SHAPE:gsub("%%s", "(%%d+)"))) }
  if #sizes == 0 then parser:error(options.checkpoint .. " is not a checkpoint of gpt.lua") end
  if tonumber(sizes[1]) ~= #tokenizer.pieces then
    local advice = options.model and "Leave out --model" or "Give the --model that was tuned"
    parser:error(("%s has other tokens. %s"):format(options.checkpoint, advice))
  end
  return config_of(unpack(sizes)), saved.model
end

local function run_writing(tokenizer)
  local prompt = encode(tokenizer, options.prompt, "the prompt")
  prompt[1] = prompt[1] or tokenizer.end_of_text or tokenizer.tokens["\n"]
  local config, state = read_weights(tokenizer)
  local model = gpt.new(config)
  nn.load(model, state)
  gpu.manualSeed(options.seed)
  local next_token = generate(model, prompt, options)
  io.write(options.prompt)
  for _ = 1, options.tokens do
    local token = next_token()
    if token == tokenizer.end_of_text then break end
    io.write(tokenizer.pieces[token] or "")
    io.flush()
  end
  io.write "\n"
end

local succeeded, problem = pcall(function()
  gpu.use(options.useDevice)
  gpu.manualSeed(options.seed)
  local tokenizer = options.model and pretrained.tokenizer(options.model) or Tokenizer.new()
  if options.write then
    run_writing(tokenizer)
  else
    run_training(tokenizer)
  end
end)
if not succeeded then
  io.stderr:write("gpt.lua: ", cause(problem), "\n")
  os.exit(1)
end
