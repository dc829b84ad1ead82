package treadle;

/** A failure of the runtime. The message gives the cause and the remedy. */
public final class TreadleException extends RuntimeException {
  private static final long serialVersionUID = 1;

  TreadleException(String message) {
    super(message);
  }
}
