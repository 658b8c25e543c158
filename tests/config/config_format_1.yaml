format: 1
entries:
  my_conv:
    based_on: Convolution
    fresh: true
    dtypes: [float32]
    args:
      data,kernel:
        rows:
          small: [{normal: [{axis: N, size: 2}, 3, 5, 4]}, [3, 3]]
          large: [{uniform: [1, 3, 9, 7], low: 0, high: 2}, [1, 2]]
      num_filter: {each: [4, 5]}
      weight: {normal: inferred}
      no_bias: true
    variations:
      padded: {pad: [1, 1]}
    illegal:
      no-stride: {stride: [0, 1]}
  my_sum:
    based_on: add_n
    args:
      args: [{normal: [3]}, {constant: [1, 2, 3]}]
    accuracy: {rtol: 0.001, atol: 0.001, reason: a sample}
    dtypes: float32
  my_pattern:
    nodes: {conv: my_conv, act: Activation}
    dtypes: [float32]
    args:
      act.data: {link: conv}
      act.act_type: tanh
    outputs: [act]
    subgraph:
      into: [{_sg_onednn_conv: {with_act: true}}]
