import opkiln.v1.ExecuteRequest;
import opkiln.v1.Tensor;

/** Writes the request that squares two numbers. */
class Square {
  public static void main(String[] arguments) throws java.io.IOException {
    Tensor x = Tensor.newBuilder().setDtype("float32").addShape(2).addValues(3).addValues(4).build();
    ExecuteRequest.newBuilder().setOp("Mul").addInputs(x).addInputs(x).build().writeTo(System.out);
    System.out.flush();
  }
}
