"""Write the weights of a training checkpoint alone, as fp16 safetensors."""

import argparse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', help='a checkpoint that training wrote')
    parser.add_argument('out', help='the .safetensors file to write')
    args = parser.parse_args()

    from mmdet_ovext.checkpoints import publish_weights  # takes seconds

    try:
        publish_weights(args.checkpoint, args.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f'error: {error}\n')


if __name__ == '__main__':
    main()
