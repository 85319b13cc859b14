-- luacheck: no max line length
-- Models to compare with Torch7's CPU results: an expression for the model, and one for its input.
-- R makes normal numbers of the given sizes, P probabilities, and I(n, ...) whole numbers from 1 to n.
return {
  modules = [==[
nn.Linear(4, 3) | R(5, 4)
nn.Linear(4, 3) | R(4)
nn.Linear(4, 3, false) | R(4, 5):t()
nn.LookupTable(6, 3) | I(6, 9)
nn.LookupTable(6, 3, 2) | I(6, 3, 4)
nn.LookupTable(6, 3):scaleGradByFreq() | I(6, 3, 4)
nn.LookupTable(6, 3, 0, 1.2) | I(6, 4)
nn.LookupTable(6, 3, 0, 1.5, 1) | I(6, 2, 3)
nn.LookupTable(6, 3, 0, 1, 3) | I(6, 9)
nn.ReLU() | R(5, 4)
nn.ReLU(true) | R(5, 4)
nn.Threshold(0.3, -1) | R(2, 3, 4)
nn.Threshold(0.3, -1, true) | R(7)
nn.LeakyReLU() | R(5, 4)
nn.LeakyReLU(0.2, true) | R(5, 4)
nn.LeakyReLU(-0.5) | R(5, 4)
nn.ELU() | R(5, 4)
nn.ELU(0.5, true) | R(5, 4)
nn.PReLU() | R(5, 4)
nn.PReLU(4) | R(4)
nn.PReLU(3) | R(2, 3, 4)
nn.HardTanh() | R(5, 4)
nn.HardTanh(-0.25, 0.5, true) | R(5, 4)
nn.Clamp(0, 1) | R(4, 5):t()
nn.ReLU6() | R(5, 4) * 5
nn.Abs() | I(3, 5, 4) - 2
nn.Square() | R(5, 4)
nn.Sqrt() | I(3, 5, 4) - 1
nn.LogSigmoid() | R(5, 4) * 10
nn.SoftMin() | R(5, 4)
nn.SoftSign() | R(5, 4)
nn.Tanh() | R(5, 4) * 3
nn.Sigmoid() | R(5, 4) * 3
nn.SoftPlus() | R(5, 4) * 15
nn.SoftPlus(3) | R(5, 4)
nn.SoftMax() | R(6)
nn.SoftMax() | R(5, 4) * 5
nn.SoftMax() | R(3, 2, 4)
nn.SoftMax() | R(2, 3, 2, 2)
nn.LogSoftMax() | R(6)
nn.LogSoftMax() | R(5, 4) * 5
nn.LogSoftMax() | R(3, 2, 4)
nn.LogSoftMax() | R(2, 3, 2, 2)
evaluating(nn.Dropout(0.3)) | R(5, 4)
evaluating(nn.Dropout(0.3, true)) | R(5, 4)
nn.BatchNormalization(4) | R(6, 4) * 2 + 1
nn.BatchNormalization(4, 1e-2, 0.5, false) | R(6, 4)
nn.BatchNormalization(4) | R(1, 4)
evaluating(nn.BatchNormalization(4)) | R(6, 4)
nn.SpatialBatchNormalization(3) | R(2, 3, 2, 2)
nn.VolumetricBatchNormalization(3) | R(2, 3, 2, 2, 2)
nn.SpatialCrossMapLRN(3, 0.5, 0.75, 2) | R(2, 5, 2, 3) * 2
nn.SpatialCrossMapLRN(5, 2) | R(2, 2, 3)
nn.SpatialConvolution(3, 2, 3, 2) | R(2, 3, 4, 5)
nn.SpatialConvolution(2, 3, 3, 2, 2, 1, 1, 0):noBias() | R(2, 6, 5):transpose(2, 3)
nn.SpatialConvolution(2, 3, 4, 4, 1, 1, 1.5, 1.5) | R(1, 2, 4, 5)
nn.SpatialConvolutionMM(2, 3, 2, 3, 1, 2, 0, 1) | R(2, 2, 6, 5)
nn.SpatialDilatedConvolution(2, 3, 3, 2, 1, 2, 2, 1, 2, 3) | R(2, 2, 6, 5)
unflattened(nn.SpatialDepthWiseConvolution(3, 2, 3, 3, 2, 2, 1, 1)) | R(2, 3, 5, 5)
nn.SpatialFullConvolution(3, 2, 3, 2, 2, 3, 1, 0, 1, 2) | R(2, 3, 3, 4)
nn.SpatialFullConvolution(2, 3, 4, 4):noBias() | R(2, 1, 1)
nn.SpatialFullConvolution(2, 3, 3, 3, 2, 2) | {R(1, 2, 2, 2), R(6, 5)}
nn.TemporalConvolution(3, 4, 2) | R(2, 5, 3)
nn.TemporalConvolution(3, 2, 3, 2) | R(8, 3)
nn.VolumetricConvolution(2, 3, 2, 3, 2, 2, 1, 2, 1, 1, 0) | R(2, 2, 5, 4, 3)
nn.VolumetricConvolution(2, 2, 3, 1, 2):noBias() | R(2, 4, 3, 2)
nn.SpatialMaxPooling(2, 3) | R(2, 3, 7, 5)
nn.SpatialMaxPooling(3, 2, 2, 1, 1, 0):ceil() | R(2, 4, 6)
nn.SpatialDilatedMaxPooling(2, 3, 1, 2, 1, 1, 3, 2) | R(2, 2, 7, 6)
nn.TemporalMaxPooling(3, 2) | R(2, 8, 3)
nn.TemporalMaxPooling(2) | R(5, 3)
nn.SpatialAveragePooling(2, 3) | R(2, 3, 5, 4)
nn.SpatialAveragePooling(3, 2, 2, 2, 1, 1):ceil() | R(2, 5, 6)
nn.SpatialAveragePooling(3, 3, 2, 1, 1, 1):setCountExcludePad() | R(1, 2, 4, 6)
nn.SpatialAdaptiveMaxPooling(3, 2) | R(2, 3, 5, 7)
nn.SpatialAdaptiveMaxPooling(4, 1) | R(2, 3, 3)
nn.SpatialAdaptiveAveragePooling(3, 2) | R(2, 3, 5, 7)
nn.SpatialAdaptiveAveragePooling(1, 1) | R(2, 3, 4)
nn.SpatialLPPooling(2, 2, 2, 2, 2, 2) | P(2, 2, 4, 4)
unpooling(nn.SpatialMaxPooling(2, 3)) | R(2, 2, 7, 5)
unpooling(nn.SpatialMaxPooling(2, 2):ceil()) | R(2, 3, 5)
nn.SpatialUpSamplingNearest(3) | R(2, 2, 2, 3)
nn.SpatialUpSamplingBilinear{oheight = 9, owidth = 3} | R(2, 3, 2)
nn.SpatialUpSamplingBilinear{oheight = 5, owidth = 2} | R(2, 2, 3, 4)
nn.SpatialReflectionPadding(2, 1, 0, 2) | R(2, 2, 3, 4)
nn.SpatialReflectionPadding(-2, 3, 1, -1) | R(2, 3, 4)
nn.SpatialReplicationPadding(5, -1, 0, 2) | R(2, 2, 3, 4)
nn.VolumetricReplicationPadding(1, 0, -1, 2, 2, 1) | R(2, 2, 3, 2)
nn.SpatialZeroPadding(1, -1, 0, 2) | R(2, 3, 4)
evaluating(nn.RReLU()) | R(5, 4)
evaluating(nn.RReLU(0.2, 0.4, true)) | R(5, 4)
nn.SoftShrink() | R(5, 4)
nn.GatedLinearUnit() | R(5, 4)
nn.SpatialSubSampling(2, 2, 2, 2, 2) | R(2, 2, 4, 4)
nn.SpatialConvolutionLocal(2, 2, 3, 3, 2, 2) | R(2, 2, 3, 3)
nn.VolumetricMaxPooling(2, 2, 2) | R(2, 2, 4, 2, 2)
nn.VolumetricFullConvolution(2, 1, 2, 2, 2) | R(1, 2, 2, 2, 2)
nn.CAddTable() | {R(3, 2), R(3, 2), R(3, 2)}
nn.CAddTable(true) | {R(3, 2), R(3, 2)}
nn.CSubTable() | {R(3, 2), R(3, 2)}
nn.CMulTable() | {R(3, 2), R(3, 2), R(3, 2)}
nn.CMulTable() | {R(3, 2), R(2, 3):t()}
nn.CMulTable() | {R(3, 2), R(6)}
nn.CAddTable() | {R(3, 2), R(3, 2)}
nn.CAddTable() | {R(3, 2), R(6)}
nn.CDivTable() | {R(3, 2), P(3, 2) + 1}
nn.CMaxTable() | {R(3, 2), R(3, 2), R(3, 2)}
nn.CMinTable() | {R(3, 2), R(3, 2), R(3, 2)}
nn.JoinTable(2) | {R(3, 2), R(3, 4)}
nn.JoinTable(1, 1) | {R(3, 2), R(3, 4)}
nn.SplitTable(2) | R(3, 2, 4)
nn.SplitTable(-1) | R(3, 2)
nn.SplitTable(1, 2) | R(3, 2, 4)
nn.SelectTable(-1) | {R(3), R(2)}
nn.NarrowTable(2, 2) | {R(3), R(2), R(4)}
nn.FlattenTable() | {R(3), {R(2), R(4)}}
nn.MixtureTable() | {P(3, 2), {R(3, 4), R(3, 4)}}
nn.MixtureTable() | {P(3, 2), R(3, 2, 4)}
nn.ConcatTable():add(nn.Linear(4, 2)):add(nn.Identity()) | R(3, 4)
nn.ParallelTable():add(nn.Linear(4, 2)):add(nn.Tanh()) | {R(3, 4), R(2)}
nn.MapTable(nn.Linear(4, 2)) | {R(3, 4), R(3, 4)}
nn.Concat(2):add(nn.Linear(4, 2)):add(nn.Sigmoid()) | R(3, 4)
nn.Parallel(2, 2):add(nn.Linear(4, 2)):add(nn.Tanh()) | R(3, 2, 4)
nn.Bottle(nn.Linear(4, 2)) | R(3, 2, 4)
nn.Reshape(2, 3) | R(6, 4):t()
nn.View(-1):setNumInputDims(2) | R(4, 2, 3)
nn.Transpose({1, 2}, {2, 3}) | R(4, 2, 3)
nn.Narrow(2, 2, 2) | R(3, 4)
nn.Select(2, -1) | R(3, 4)
nn.Squeeze() | R(3, 1, 4)
nn.Unsqueeze(2) | R(3, 4)
nn.Replicate(3, 2) | R(2, 4)
nn.Padding(2, -2) | R(2, 4)
nn.Contiguous() | R(2, 4):t()
nn.Add(4) | R(3, 4)
nn.CAdd(1, 4, 1) | R(3, 4, 2)
nn.CAdd(4, 2) | R(3, 4, 2)
nn.CAdd(4) | R(4)
nn.CAdd(1) | R(3, 4)
nn.Mul() | R(3, 4)
nn.CMul(4) | R(3, 4)
nn.AddConstant(2) | R(3, 4)
nn.MulConstant(2) | R(3, 4)
nn.Exp() | R(3, 4)
nn.Log() | P(3, 4) + 1
nn.Power(3) | P(3, 4) + 1
nn.Sum(2) | R(3, 4)
nn.Mean(1) | R(3, 4)
nn.Max(2) | R(3, 4)
nn.Min(1) | R(3, 4)
nn.MM(false, true) | {R(2, 3, 4), R(2, 5, 4)}
nn.MV() | {R(3, 4), R(4)}
nn.DotProduct() | {R(3, 4), R(3, 4)}
nn.Bilinear(3, 4, 2) | {R(5, 3), R(5, 4)}
nn.Normalize(2) | R(3, 4)
nn.LayerNormalization(4) | R(3, 4)
nn.WeightNorm(nn.Linear(4, 2)) | R(3, 4)
nn.CosineDistance() | {R(3, 4), R(3, 4)}
nn.PairwiseDistance(2) | {R(3, 4), R(3, 4)}
nn.Sequential():add(nn.LookupTable(6, 4)):add(nn.View(-1, 8)):add(nn.Linear(8, 5)):add(nn.ReLU(true)):add(nn.Linear(5, 3)):add(nn.LogSoftMax()) | I(6, 4, 2)
]==],
  criteria = [==[
nn.ClassNLLCriterion() | R(5, 4), I(4, 5)
nn.ClassNLLCriterion() | R(4), 3
nn.ClassNLLCriterion(P(4)) | R(4, 5):t(), I(4, 5)
nn.ClassNLLCriterion(P(4), false) | R(5, 4), I(4, 5)
nn.ClassNLLCriterion(P(4), false) | R(4), 2
nn.ClassNLLCriterion(P(4), true, 2) | R(9, 4), I(4, 9)
nn.ClassNLLCriterion(nil, true, 0) | R(9, 4), I(5, 9) - 1
nn.ClassNLLCriterion(nil, true, 1) | R(3, 4), I(1, 3)
nn.SpatialClassNLLCriterion() | R(2, 4, 3, 2), I(4, 2, 3, 2)
nn.SpatialClassNLLCriterion(P(4)) | R(2, 4, 2, 3):transpose(3, 4), I(4, 2, 3, 2)
nn.SpatialClassNLLCriterion(P(4), false) | R(1, 4, 1, 2), I(4, 1, 1, 2)
nn.MultiLabelMarginCriterion() | R(2, 3), torch.Tensor{{2, 0, 0}, {3, 1, 0}}
nn.L1Cost() | R(5, 4), R(1)
nn.CrossEntropyCriterion() | R(5, 4), I(4, 5)
nn.CrossEntropyCriterion() | R(1, 4), I(4, 1)
nn.CrossEntropyCriterion(P(4), false) | R(5, 4), I(4, 5, 1)
nn.MSECriterion() | R(5, 4), R(5, 4)
nn.MSECriterion(false) | R(5, 1), R(5)
nn.AbsCriterion() | R(5, 4), R(20)
nn.AbsCriterion(false) | I(2, 9), I(2, 9)
nn.BCECriterion() | P(5, 4), I(2, 5, 4) - 1
nn.BCECriterion(P(4)) | P(5, 4), P(5, 4)
nn.BCECriterion(P(4), false) | P(4), I(2, 4) - 1
nn.BCECriterion() | torch.Tensor{0, 1}, torch.Tensor{0, 1}
nn.SmoothL1Criterion() | R(5, 4) * 2, R(20)
nn.DistKLDivCriterion() | R(5, 4), (I(3, 5, 4) - 1) / 4
nn.MarginCriterion() | R(9), I(2, 9) * 2 - 3
nn.MarginCriterion(0.5) | R(9, 1), I(2, 9) * 2 - 3
nn.SoftMarginCriterion() | R(9) * 5, I(2, 9) * 2 - 3
nn.MultiMarginCriterion() | R(5, 4), I(4, 5)
nn.MultiMarginCriterion() | R(4), 2
nn.MultiMarginCriterion(2, P(4), 0.5) | R(5, 4), I(4, 5)
nn.MultiLabelSoftMarginCriterion() | R(5, 4), I(2, 5, 4) - 1
nn.MarginRankingCriterion(0.5) | {R(6), R(6)}, I(2, 6) * 2 - 3
nn.ParallelCriterion():add(nn.MSECriterion(), 0.5):add(nn.ClassNLLCriterion()) | {R(3), R(5, 4)}, {R(3), I(4, 5)}
nn.MultiCriterion():add(nn.MSECriterion(), 0.5):add(nn.AbsCriterion()) | R(5, 4), R(5, 4)
]==],
}
